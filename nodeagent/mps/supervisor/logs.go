//go:build linux

package supervisor

import (
	"context"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	logDir = "log"
	// keptLog is how many bytes at the end of each log are kept, and the most that one probe reads.
	keptLog = 1 << 20
)

var (
	logPrefix    = regexp.MustCompile(`^\[[^]]*\]`)
	failsToStart = regexp.MustCompile(`(?i)failed to start`)
	refusesCards = regexp.MustCompile(`(?i)(not|only) supported`)
)

// serverLog follows server.log.
type serverLog struct {
	offset int64
	// listing is true while the lines are those of the clients that a fault hit.
	listing bool
	// failed is true once a line has said that a server did not start. The last line then says why.
	failed bool
	last   string
}

// take reads a line, and returns the client that it names as hit by a fault, or 0.
func (l *serverLog) take(line string) int {
	text := strings.TrimSpace(logPrefix.ReplaceAllString(line, ""))
	if text == "" {
		return 0
	}
	if pid, ok := parsePID(text); ok && l.listing {
		return pid
	}
	l.listing = strings.Contains(text, "clients have a sticky error")
	l.last = text
	l.failed = l.failed || failsToStart.MatchString(text)
	return 0
}

// readLogs copies the server's new lines to the supervisor's log, and returns the clients that they name as hit.
func (s *supervisor) readLogs(ctx context.Context) (hit []int) {
	l := &s.daemon.log
	for _, name := range []string{"control.log", "server.log"} {
		file, err := os.OpenFile(s.path(logDir, name), os.O_RDWR, 0)
		if err != nil {
			continue // MPS creates each log when it first writes to it.
		}
		size, _ := file.Seek(0, io.SeekEnd)
		if name == "server.log" {
			for line := range strings.Lines(l.next(file, size)) {
				log.FromContext(ctx).Info("The MPS server logged", "line", strings.TrimSpace(line))
				if pid := l.take(line); pid != 0 {
					hit = append(hit, pid)
				}
			}
		}
		// MPS logs every probe, and the logs are in memory. Punching a hole frees the old part without racing with the writer.
		if size > keptLog {
			_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, size-keptLog)
		}
		_ = file.Close()
	}
	return hit
}

// next returns the whole lines that have been added.
func (l *serverLog) next(file io.ReaderAt, size int64) string {
	if size < l.offset { // A new server has truncated the file.
		l.offset = 0
	}
	l.offset = max(l.offset, size-keptLog)
	data, _ := io.ReadAll(io.NewSectionReader(file, l.offset, size-l.offset)) // What is not read now is read next time.
	text := string(data)
	text = text[:strings.LastIndexByte(text, '\n')+1]
	l.offset += int64(len(text))
	return text
}
