package console

import (
	"errors"
	"mime"
	"net/http"
	"os"
	"strings"
	"time"

	"quotaledger/billing/books"
	"quotaledger/billing/export"
)

const (
	exportWait      = 5 * time.Minute
	downloadWait    = 30 * time.Minute
	downloadsAtOnce = 16
)

var exportLabels = map[export.Format]string{
	export.CSV: "CSV", export.JSONLines: "JSON Lines", export.Parquet: "Parquet", export.FOCUS: "FOCUS", export.Journal: "Journal lines",
}

func (v *visit) selection() (s books.Selection, err error) {
	s.Tenant = v.tenant()
	if month := strings.TrimSpace(v.query.Get("month")); month != "" {
		if err := s.Month.Set(month); err != nil {
			return s, badSearchField("month", "%v.", err)
		}
	}
	return s, nil
}

func exports(s books.Selection) []choice {
	var links []choice
	for _, f := range export.Formats() {
		links = append(links, choice{Label: exportLabels[f], Link: link("export", "format", f, "tenant", s.Tenant, "month", s.Month)})
	}
	return links
}

// export sends the bytes that `billing export` writes. They go through a file, so that a failure
// is a page that says so, and never a download that stops early.
func (c *console) export(w http.ResponseWriter, r *http.Request) {
	c.serve(w, r, c.downloadPermits, exportWait, func(v *visit) (err error) {
		o := export.Options{Company: c.Company}
		if o.Selection, err = v.selection(); err != nil {
			return err
		}
		if o.Format, err = export.ParseFormat(v.query.Get("format")); err != nil {
			return badInput("%v.", err)
		}
		file, err := os.CreateTemp("", "quotaledger-export-")
		if err != nil {
			return err
		}
		defer func() { _ = errors.Join(file.Close(), os.Remove(file.Name())) }()
		control, err := c.writeExport(v, file, o)
		if err != nil {
			return err
		}
		c.Log.Info("exported", "format", o.Format, "tenant", o.Tenant, "month", o.Month, "rows", control.Rows, "sha256", control.SHA256, "actor", v.caller.Name)
		extension, mediaType := o.Format.File()
		name := "charges"
		if o.Format == export.FOCUS || o.Format == export.Journal {
			name = string(o.Format)
		}
		name = strings.Join(strings.Fields(name+" "+o.Tenant+" "+o.Month.String()), "-") + extension
		protect(w.Header())
		w.Header().Set("Content-Type", mediaType)
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
		w.Header().Set("ETag", `"`+control.SHA256+`"`)
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(downloadWait)) // It fails only if the visitor has gone.
		http.ServeContent(w, r, "", time.Time{}, file)
		return nil
	})
}

// writeExport holds a permit for ClickHouse only while it reads, however slow the download is.
func (c *console) writeExport(v *visit, file *os.File, o export.Options) (export.Control, error) {
	giveBack, err := c.ledgerPermits.acquire(v.ctx, permitWait)
	if err != nil {
		return export.Control{}, err
	}
	defer giveBack()
	return export.Write(v.ctx, c.Store, file, o)
}
