package watermark

import "context"

// Clusters is the offsets of several Kafka clusters, as those of one log.
type Clusters []Offsets

// Ends returns where each cluster ends now.
func (c Clusters) Ends(ctx context.Context) (Position, error) { return c.join(ctx, Offsets.Ends) }

// Recorded returns the position in each cluster below which every record is in the ledger.
func (c Clusters) Recorded(ctx context.Context) (Position, error) {
	return c.join(ctx, Offsets.Recorded)
}

func (c Clusters) join(ctx context.Context, read func(Offsets, context.Context) (Position, error)) (Position, error) {
	joined := Position{}
	for i, cluster := range c {
		position, err := read(cluster, ctx)
		if err != nil {
			return nil, err
		}
		for partition, offset := range position {
			partition.Cluster = i
			joined[partition] = offset
		}
	}
	return joined, nil
}
