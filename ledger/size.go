package ledger

// MaxEntryBytes is the largest encoded entry: room for several hundred charges, and far below
// Kafka's limit on a record, so that no entry can block its stream.
const MaxEntryBytes = 128 << 10
