//go:build real

package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"quotaledger/test/storetest"
)

var screenshots = flag.String("screenshots", "", "a folder in which to save a picture of each page that Chromium opens")

// browser is Chromium, worked by keyboard alone.
type browser struct {
	t   *testing.T
	ctx context.Context
	// pages counts those that it has opened.
	pages int
}

func startBrowser(t *testing.T) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(storetest.Program(t, "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		// The console needs no other host, so the browser may reach none.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
		chromedp.WindowSize(1280, 900), chromedp.StartTimeout(waitLimit), chromedp.WSURLReadTimeout(waitLimit))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // Chromium does not start as root without it.
	}
	ctx, giveUp := context.WithTimeout(context.Background(), 3*waitLimit)
	ctx, quit := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { closeTab(); quit(); giveUp() })
	// A headless window has no focus of its own, and so would draw no ring.
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	must(t, err)
	return &browser{t: t, ctx: ctx}
}

func evaluate[T any](b *browser, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	must(b.t, err)
	return value
}

// tabTo presses Tab until the focus is on something whose text or label has words.
func (b *browser) tabTo(words string) {
	b.t.Helper()
	const mostStops = 200
	for range mostStops {
		if strings.Contains(evaluate[string](b, `(e => e.matches('a, button, input, select') ? (e.labels?.[0] ?? e).innerText : '')(document.activeElement)`), words) {
			equal(b.t, "the focus ring of "+words, evaluate[string](b, `getComputedStyle(document.activeElement).outlineStyle`), "solid")
			return
		}
		must(b.t, chromedp.Do(b.ctx, chromedp.KeyEvent(kb.Tab)))
	}
	b.t.Fatalf("Tab never reaches %q on:\n%s", words, evaluate[string](b, `document.body.innerText`))
}

// fill types into fields, which are given as pairs of a label and text. Tab selects what a field holds, so the text replaces that.
func (b *browser) fill(pairs ...string) {
	b.t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		b.tabTo(pair[0])
		must(b.t, chromedp.Do(b.ctx, chromedp.KeyEvent(pair[1])))
	}
}

// enter tabs to a link, a button or a field, types, presses Enter, and expects words on the next page.
func (b *browser) enter(target, typed, words string) {
	b.t.Helper()
	b.tabTo(target)
	_, err := chromedp.RunResponse(b.ctx, chromedp.KeyEvent(typed+kb.Enter))
	must(b.t, err)
	b.saveScreenshot()
	if text := evaluate[string](b, `document.body.innerText`); !strings.Contains(text, words) {
		b.t.Fatalf("after %q, want %q on:\n%s", target, words, text)
	}
	if faults := evaluate[[]string](b, pageFaults); len(faults) > 0 {
		b.t.Errorf("after %q: %s", target, strings.Join(faults, "; "))
	}
}

func (b *browser) saveScreenshot() {
	b.t.Helper()
	if b.pages++; *screenshots == "" {
		return
	}
	picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	must(b.t, err)
	name := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(evaluate[string](b, `(innerWidth + ' ' + document.title.split(' · ')[0]).toLowerCase()`), "-")
	folder := filepath.Join(*screenshots, b.t.Name())
	must(b.t, os.MkdirAll(folder, 0o750))
	must(b.t, os.WriteFile(filepath.Join(folder, fmt.Sprintf("%02d-%s.png", b.pages, name)), picture, 0o600))
}

// pageFaults lists what a page loads from elsewhere, has no label, overflows, or is below WCAG's contrast of 4.5.
const pageFaults = `(() => {
	const light = colour => {
		const [r, g, b] = colour.match(/[\d.]+/g).map(v => (v /= 255) <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05
	}
	const behind = e => (c => c == 'rgba(0, 0, 0, 0)' ? behind(e.parentElement) : c)(getComputedStyle(e).backgroundColor)
	const faint = e => Math.abs(Math.log(light(getComputedStyle(e).color) / light(behind(e)))) < Math.log(4.5)
	const all = selector => [...document.querySelectorAll(selector)]
	return [...new Set([
		...performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin) || r.responseStatus != 200).map(r => 'loads ' + r.name),
		...all('input:not([type=hidden]), select').filter(e => !e.labels.length).map(e => 'no label on ' + e.name),
		...all('body *').filter(faint).map(e => 'faint: ' + e.tagName + '.' + e.className),
		...document.documentElement.scrollWidth > innerWidth ? ['it scrolls sideways'] : [],
	])]
})()`

func (b *browser) prefer(scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	must(b.t, err)
}

func TestTheConsoleWorksByKeyboardInChromium(t *testing.T) {
	t.Parallel()
	s, b := startConsole(t), startBrowser(t)
	must(t, chromedp.Do(b.ctx, chromedp.Navigate(fmt.Sprintf("http://%s/", s.dev.http))))
	const background = `getComputedStyle(document.body).backgroundColor`
	b.prefer("light")
	light := evaluate[string](b, background)
	b.enter("Access token", "mistyped", "not known here")
	b.enter("Access token", "operator", "Hot tenants")

	b.enter("globex", "", "Usage of monthly")
	for _, part := range []string{"included", "borrowed", "overage"} {
		equal(t, "the chart draws what was "+part, evaluate[bool](b, `document.querySelector('.chart .`+part+`').getBoundingClientRect().height > 1`), true)
	}
	b.enter("Charges so far", "", "-1.25 USD")
	b.enter("overage of monthly", "", "Windows that went past")
	b.enter(" – ", "", "What was counted")
	b.enter(s.refusal[:strings.LastIndex(s.refusal, "-")], "", "Allowed")

	b.prefer("dark")
	if dark := evaluate[string](b, background); dark == light {
		t.Errorf("the page is %s in light and in dark", dark)
	}
	b.enter("Calls", "", "Why was this call refused?")
	b.enter("Decision id", s.refusal, "too little of the quota was left")
	b.enter("Releases", "", "in force at 1 of 1 enforcer")
	b.enter("Roll back to 1", "", "by the-operator, in the console")

	must(t, chromedp.Do(b.ctx, chromedp.EmulateViewport(390, 800)))
	b.enter("Overview", "", "Hot tenants")
	b.enter("Periods", "", "13.20 USD")
	b.enter("Sign out", "", "Access token")
}

func TestPeopleMakeChangesByKeyboardInChromium(t *testing.T) {
	t.Parallel()
	s, b := startActions(t), startBrowser(t)
	// as signs a person in on the way to a page, as a link in a ticket would.
	as := func(who, path, words string) {
		t.Helper()
		if b.pages > 0 {
			b.enter("Sign out", "", "Access token")
		}
		must(t, chromedp.Do(b.ctx, chromedp.Navigate(fmt.Sprintf("http://%s/console/%s", s.dev.http, path))))
		b.enter("Access token", who, words)
	}
	refused := s.awaitAnswer(`"app": "key-7", "attributes": {"case": "burst"}`, "rate")
	s.awaitRows("SELECT count() FROM decisions WHERE decision_id = '"+refused+"'", "(1)")

	// The closed month comes to 200.00. The row r-1 is 150.00 of that, and the second credit is 80.00.
	for _, round := range []struct {
		width                            int64
		scheme, form, field, typed, less string
	}{
		{1280, "light", "void", "Id", "r-1", "-150.00 USD"},
		{390, "dark", "credit", "Amount to take off", "$80", "-80.00 USD"},
	} {
		must(t, chromedp.Do(b.ctx, chromedp.EmulateViewport(round.width, 800)))
		b.prefer(round.scheme)

		as("sam", "call?id="+refused, "Denied")
		b.enter("Raise or lower a limit", "", "New number")
		b.fill("New number", "9,000", "Until", "for 3 hours")
		b.enter("Reason", "a launch", "as far as 5000")
		equal(t, "the focus is on the wrong field", evaluate[string](b, `document.activeElement.name`), "value")
		b.enter("New number", strings.Repeat(kb.Delete, 5)+"900", "Nothing has changed yet")
		b.enter("Change the limit", "", "Recorded")
		_, err := chromedp.RunResponse(b.ctx, chromedp.Reload())
		must(t, err)
		b.enter("Back to acme", "", "a launch")
		b.enter("End this override", "", "burst at 900")
		b.enter("Reason", "it is over", "Nothing has changed yet")
		b.enter("End the override", "", "Recorded")
		b.enter("Back to acme", "", "Grant credit")
		b.enter("Grant credit", "", "Price")
		b.fill("Limit", "spend", "Credit", "12.50")
		b.enter("Reason", "an apology", "+12.50 USD")
		b.enter("Grant it", "", "Recorded")

		as("fay", "act?tenant=acme&do="+round.form, "Reason")
		b.fill(round.field, round.typed)
		b.enter("Reason", "our mistake", round.less)
		b.enter(" it", "", "Waiting for approval")
		b.enter("What waits for approval", "", "a colleague must approve it")

		as("fin", "approvals", "our mistake")
		b.enter("Approve", "", "Asked by")
		b.enter("Reason", "agreed", round.less)
		b.enter("Approve it", "", "Recorded")
		b.enter("See it in Changes", "", "our mistake")

		as("acme", "tenant", "Set a budget")
		b.enter("Set a budget", "", "may go up to 20.00 USD")
		b.fill("Account", "web", "Budget", "7.50")
		b.enter("Reason", "for the web app", "7.50 USD")
		b.enter("Set the budget", "", "Recorded")
		b.enter("Back to acme", "", "7.50 USD")
		b.enter("Remove this budget", "", "budget for app=web")
		b.enter("Reason", "not needed", "Nothing has changed yet")
		b.enter("Remove the budget", "", "Recorded")
	}
	s.awaitRows("SELECT (SELECT count() FROM overrides WHERE status = 'ended'), (SELECT count() FROM budgets WHERE status = 'ended'), count() FROM approvals WHERE status = 'recorded'", "(2,2,2)")
}
