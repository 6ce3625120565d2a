package chsql

import "context"

// Inserts counts the receipts. While the count stands still no stamped row has appeared, and one
// small query has said so for every table.
func (db *DB) Inserts(ctx context.Context) (count int64, err error) {
	err = db.One(ctx, "read the receipts of inserts", `SELECT sum(inserts) FROM insert_receipts WHERE second = 0`, nil, &count)
	return count, err
}
