package node

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"quotaledger/billing/sink"
	"quotaledger/internal/kafkameta"
	"quotaledger/ledger/kafka"
)

// topicUse is what a role does with the topics, beyond reading the releases and the tenants, as all do.
type topicUse struct{ read, write []kafka.Topic }

// topicUses has the table of docs/kafka.md, less what depends on the config.
var topicUses = map[Role]topicUse{
	Enforcer: {write: []kafka.Topic{kafka.Entries}},
	Recorder: {
		read:  []kafka.Topic{kafka.Entries, kafka.Operations, kafka.Billing, kafka.Deliveries, kafka.Shares, kafka.Checkpoints},
		write: []kafka.Topic{kafka.Operations, kafka.Releases},
	},
	Reconciler: {read: []kafka.Topic{kafka.Shares}, write: []kafka.Topic{kafka.Operations, kafka.Shares}},
	Biller:     {read: []kafka.Topic{kafka.Billing}, write: []kafka.Topic{kafka.Billing, kafka.Entries}},
	Signup:     {write: []kafka.Topic{kafka.Tenants}},
	API:        {write: []kafka.Topic{kafka.Tenants, kafka.Entries, kafka.Operations}},
	// A console may be meant only for reading. Without Write on releases, its rollbacks fail and say why.
	Console: {},
}

// checkKafkaRights fails if Kafka denies a role something that it needs, and names every such right.
// A cluster that does not answer is left to the roles, since an enforcer may start without it.
func (n *Node) checkKafkaRights(ctx context.Context, roles []Role) error {
	clusters := n.clusters()
	for i, log := range clusters {
		brief, cancel := context.WithTimeout(ctx, restartWait)
		away := log.Ping(brief) != nil
		if cancel(); away {
			continue
		}
		var needs kafkameta.Rights
		for _, role := range roles {
			if err := n.addRights(ctx, &needs, role, log.Config(), i == len(clusters)-1); err != nil {
				return fmt.Errorf("%s: %w", role, err)
			}
		}
		if err := n.checkCluster(ctx, log, needs, slices.Contains(roles, Recorder)); err != nil {
			return err
		}
	}
	return nil
}

// clusters returns the main cluster, and then the region's own if it has one. It returns none for a
// config that is wrong, which the roles report.
func (n *Node) clusters() []*kafka.Log {
	entries, err := n.stores.entriesLog(n.config.Region)
	if err != nil {
		return nil
	}
	return slices.Compact([]*kafka.Log{n.stores.log, entries})
}

// addRights adds what a role needs of a cluster. shipsHere says that the region's enforcers write to it.
func (n *Node) addRights(ctx context.Context, needs *kafkameta.Rights, role Role, c kafka.Config, shipsHere bool) error {
	read, write := slices.Clone(topicUses[role].read), slices.Clone(topicUses[role].write)
	if role != Reconciler || len(n.config.Regions) > 0 {
		read = append(read, kafka.Releases, kafka.Tenants)
	}
	switch {
	case role == Enforcer && !shipsHere:
		write = nil
	case role == Recorder:
		store, err := n.stores.migratedClickHouse(ctx)
		if err != nil {
			return err
		}
		id, err := store.ID(ctx)
		if err != nil {
			return err
		}
		if needs.Groups = append(needs.Groups, c.Topic("recorder")+"."+id); c.Retention > 0 {
			write = append(write, kafka.Checkpoints)
		}
	case role == Biller && !c.EntriesOnly:
		sinks, err := sink.New(n.config.Billing.Sinks)
		if err != nil {
			return err
		}
		needs.TransactionalIDs = append(needs.TransactionalIDs, c.Topic(kafka.Billing)+".biller")
		for _, to := range sinks {
			needs.Groups, write = append(needs.Groups, c.Topic("sink")+"."+to.Name()), append(write, kafka.Deliveries)
		}
	}
	for _, topic := range read {
		needs.Read = append(needs.Read, c.Topic(topic))
	}
	for _, topic := range write {
		needs.Write = append(needs.Write, c.Topic(topic))
	}
	// A region's own cluster is used by no other role.
	if !c.EntriesOnly || role == Enforcer || role == Recorder {
		needs.Describe = c.TopicNames()
	}
	return nil
}

// checkCluster also warns of unsafe topic settings, if asked to inspect them.
func (n *Node) checkCluster(ctx context.Context, log *kafka.Log, needs kafkameta.Rights, inspect bool) error {
	if len(needs.Describe) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	// A broker reports rights only on topics that exist. If they cannot be made, the role says so.
	_ = log.CreateTopics(ctx)
	client, err := log.Config().NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	if lacking, err := kafkameta.Lacking(ctx, client, needs); err != nil {
		n.log.Warn("cannot check this process's rights", "kafka", log.Config().String(), "error", err)
	} else if len(lacking) > 0 {
		return fmt.Errorf("%s denies this process %s; grant the ACLs that docs/kafka.md lists for its roles", log.Config(), strings.Join(lacking, ", "))
	}
	if inspect {
		// Without the right to read the settings there are no findings, and `status` says why.
		found, _ := log.Inspect(ctx)
		for _, finding := range slices.Concat(found.Settings, found.Replication) {
			n.log.Warn(finding)
		}
	}
	return nil
}
