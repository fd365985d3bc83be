package dashboard

import (
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"time"
)

//go:embed page
var page embed.FS

// securityPolicy lets the page load only its own files, and makes the browser refuse to parse any string as markup.
const securityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; " +
	"form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

const (
	// pollInterval is how often a stream looks for a new frame.
	pollInterval = 200 * time.Millisecond
	// heartbeatInterval is the longest that a stream stays quiet. The page takes a longer silence to mean that this process is suspended.
	heartbeatInterval = 2 * time.Second
	// writeTimeout ends the stream of a browser that has stopped reading.
	writeTimeout = 30 * time.Second
)

// newHandler serves the page, at /events each frame that current returns, and at /usage the history.
func newHandler(current func() *frame, history http.Handler) http.Handler {
	files, _ := fs.Sub(page, "page") // It fails only for a malformed path.
	static := http.FileServerFS(files)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", securityPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		// Any site can point its own name at loopback, and would then share the page's origin. A tunnel may change the port.
		_, isLocal := loopback((&url.URL{Host: r.Host}).Hostname())
		switch {
		case !isLocal:
			http.Error(w, "The dashboard answers only to localhost and loopback addresses.", http.StatusForbidden)
		case r.Method != http.MethodGet:
			header.Set("Allow", http.MethodGet)
			http.Error(w, "The dashboard is read-only.", http.StatusMethodNotAllowed)
		case r.URL.Path == "/events":
			stream(w, r, current)
		case r.URL.Path == "/usage":
			history.ServeHTTP(w, r)
		default:
			if path.Ext(r.URL.Path) == ".js" { // Some systems register another type, with which no module loads.
				header.Set("Content-Type", "text/javascript; charset=utf-8")
			}
			static.ServeHTTP(w, r)
		}
	})
}

// stream sends server-sent events. A slow reader skips frames, and holds up no other.
func stream(w http.ResponseWriter, r *http.Request, current func() *frame) {
	w.Header().Set("Content-Type", "text/event-stream")
	control := http.NewResponseController(w)
	var lastFrame *frame
	var lastWrite time.Time
	for {
		var event string
		if next := current(); next != lastFrame {
			lastFrame = next
			event = "data: " + string(next.json)
		} else if time.Since(lastWrite) >= heartbeatInterval {
			event = "event: heartbeat\ndata:"
		}
		if event != "" {
			lastWrite = time.Now()
			_ = control.SetWriteDeadline(lastWrite.Add(writeTimeout)) // A connection that is gone fails the write too.
			if _, err := fmt.Fprintf(w, "%s\n\n", event); err != nil || control.Flush() != nil {
				return
			}
		}
		select {
		case <-r.Context().Done():
			return
		case <-time.After(pollInterval):
		}
	}
}
