package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

// One broker that is its own KRaft controller, with small internal topics.
const brokerProperties = `process.roles=broker,controller
node.id=1
controller.quorum.voters=1@%[2]s
controller.listener.names=CONTROLLER
inter.broker.listener.name=INTERNAL
listeners=CLIENT://%[1]s,CONTROLLER://%[2]s,INTERNAL://%[3]s%[6]s
advertised.listeners=CLIENT://%[1]s,CONTROLLER://%[2]s,INTERNAL://%[3]s%[7]s
listener.security.protocol.map=CLIENT:%[4]s,CONTROLLER:PLAINTEXT,INTERNAL:PLAINTEXT%[8]s
log.dirs=%[5]s
auto.create.topics.enable=false
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
log.cleaner.dedupe.buffer.size=4194304
log.index.size.max.bytes=262144
num.network.threads=2
num.io.threads=4
background.threads=2
`

const lockedProperties = `ssl.keystore.type=PEM
ssl.keystore.location=%[1]s
listener.name.client.sasl.enabled.mechanisms=PLAIN
listener.name.client.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_%[2]s="%[3]s";
`

// The broker's default validator takes an unsigned JWT, and makes its subject the principal.
const guardedProperties = `authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
listener.name.guarded.sasl.enabled.mechanisms=OAUTHBEARER
listener.name.guarded.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";
`

// What `kafka-storage format` would write. Writing it saves a second JVM's start.
const metaProperties = "version=1\nnode.id=1\ncluster.id=cXVvdGFsZWRnZXItdGVzdA\n"

// Kafka is one Apache Kafka broker.
type Kafka struct {
	Process

	addr    string
	secrets *Secrets
}

// Detour is a further listener, whose clients are told to come back through a proxy.
type Detour struct{ Listen, Proxy string }

// StartKafka starts a broker with its log in dir. With secrets, clients need TLS
// and SASL PLAIN.
func StartKafka(dir string, secrets *Secrets, detours ...Detour) (*Kafka, error) {
	return startKafka(dir, secrets, "", detours)
}

// StartGuardedKafka starts a broker with an authorizer. At the address guarded, clients log in by
// OAUTHBEARER and may do only what ACLs allow. At Brokers they may do anything.
func StartGuardedKafka(dir, guarded string) (*Kafka, error) {
	return startKafka(dir, nil, guarded, nil)
}

func startKafka(dir string, secrets *Secrets, guarded string, detours []Detour) (*Kafka, error) {
	var addrs [3]string
	for i := range addrs {
		var err error
		if addrs[i], err = FreeAddr(); err != nil {
			return nil, err
		}
	}
	data, config := filepath.Join(dir, "data"), filepath.Join(dir, "server.properties")
	protocol, locked := "PLAINTEXT", ""
	if secrets != nil {
		keystore := filepath.Join(dir, "keystore.pem")
		if err := os.WriteFile(keystore, secrets.keyAndCert, 0o600); err != nil {
			return nil, err
		}
		protocol, locked = "SASL_SSL", fmt.Sprintf(lockedProperties, keystore, secrets.User, secrets.Password)
	}
	var listeners, advertised, protocols string
	for i, d := range detours {
		listeners += fmt.Sprintf(",DETOUR%d://%s", i, d.Listen)
		advertised += fmt.Sprintf(",DETOUR%d://%s", i, d.Proxy)
		protocols += fmt.Sprintf(",DETOUR%d:PLAINTEXT", i)
	}
	if guarded != "" {
		listeners, advertised = listeners+",GUARDED://"+guarded, advertised+",GUARDED://"+guarded
		protocols, locked = protocols+",GUARDED:SASL_PLAINTEXT", locked+guardedProperties
	}
	properties := fmt.Sprintf(brokerProperties, addrs[0], addrs[1], addrs[2], protocol, data, listeners, advertised, protocols) + locked
	broker, err := KafkaCommand("kafka.Kafka", config)
	if err = errors.Join(err,
		os.MkdirAll(data, 0o700),
		os.WriteFile(config, []byte(properties), 0o600),
		os.WriteFile(filepath.Join(data, "meta.properties"), []byte(metaProperties), 0o600),
	); err != nil {
		return nil, err
	}
	k := &Kafka{addr: addrs[0], secrets: secrets}
	k.Args, k.Log, k.Ready = broker.Args, filepath.Join(dir, "kafka.log"), k.ping
	if err := k.Start(); err != nil {
		return nil, err
	}
	return k, nil
}

// Brokers lists the broker's host and port.
func (k *Kafka) Brokers() []string { return []string{k.addr} }

func (k *Kafka) ping() error {
	if err := Listens(k.addr)(); err != nil {
		return err
	}
	options := []kgo.Opt{kgo.SeedBrokers(k.addr)}
	if s := k.secrets; s != nil {
		options = append(options, kgo.DialTLSConfig(s.ClientTLS), kgo.SASL(plain.Auth{User: s.User, Pass: s.Password}.AsMechanism()))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	// A broker answers before it can coordinate a group.
	if _, err = kadm.NewClient(client).FetchOffsets(ctx, "ready"); errors.Is(err, kerr.GroupIDNotFound) {
		return nil
	}
	return err
}

// KafkaCommand runs a main class of Apache Kafka, such as
// org.apache.kafka.tools.consumer.ConsoleConsumer, in a JVM tuned to start fast.
func KafkaCommand(class string, args ...string) (*exec.Cmd, error) {
	java, err := Program("java")
	if err != nil {
		return nil, err
	}
	jars := installed("kafka")
	if _, err := os.Stat(jars); err != nil {
		return nil, fmt.Errorf("the jars of Apache Kafka are not installed; run .ci/install: %w", err)
	}
	flags := []string{
		"-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", filepath.Join(jars, "*"), class,
	}
	return exec.Command(java, append(flags, args...)...), nil
}
