package recorder

import (
	"testing"

	"quotaledger/internal/tables"
)

func TestANewMemberCommitsNothingOverTheNameOfAHeldRecord(t *testing.T) {
	m := &member{Recorder: &Recorder{offsets: new(Offsets)}}
	for held, wantCommit := range map[string]bool{"": true, "5b1c0e7a9d3f2468": false} {
		p := progress{topicID: "id", commit: 16, note: commitNote{TopicID: "id", Newer: held}, stored: tables.StoredOffset{Next: 16}}
		c, err := m.openCursor(t.Context(), p, 20, false)
		// The record is read again, since this member may understand it.
		if err != nil || c.committed == wantCommit || c.next != 16 || c.note.Newer != "" {
			t.Errorf("held by %q: %+v, %v", held, c, err)
		}
	}
}
