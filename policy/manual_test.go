package policy

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestTheManualNamesEveryKeyAndItsExamplesAreClean(t *testing.T) {
	manual, err := os.ReadFile("../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	keys := slices.Concat(policyKeys, endpointKeys, planKeys, tenantKeys, regionKeys, meterKeys, addendKeys, limitKeys, conditionKeys, priceKeys, packageKeys, tierKeys, rangeKeys)
	for _, nested := range nestedKeys {
		keys = append(keys, nested...)
	}
	for _, key := range keys {
		if !regexp.MustCompile("[`{ ]" + key + "[`:,}]").Match(manual) {
			t.Errorf("docs/policy.md does not name the key %s", key)
		}
	}
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(manual, -1)
	if len(examples) == 0 {
		t.Fatal("docs/policy.md has no examples")
	}
	for _, example := range examples {
		if p, err := Parse("policy.md", example[1]); err != nil {
			t.Errorf("%s\n%v", example[1], err)
		} else if findings := p.Lint(); len(findings) > 0 {
			t.Errorf("%s\n%v", example[1], findings)
		}
	}
}
