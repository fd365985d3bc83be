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
	// logVariable is followed by a daemon's log folder in its environment, which its servers inherit.
	logVariable = "CUDA_MPS_LOG_DIRECTORY="
	// failsToStart begins the last line of a server that does not start.
	failsToStart = "Failed to start"
	// keptLog is how many bytes at the end of each log are kept, and the most that one probe reads.
	keptLog = 1 << 20
)

// These follow the log of driver 580 on a real GPU, and the messages in the libcuda of drivers 575 and 595.
// A line that none of them matches marks no client as hit.
var (
	logPrefix = regexp.MustCompile(`^\[[^]]*\]`)
	// listsHit is the heading of a list of the clients that a fault hit, and listed is a line of that list.
	listsHit = regexp.MustCompile(`following client.* a sticky error`)
	listed   = regexp.MustCompile(`^(?:Client \{PID: )?(\d+)(?:, Context ID: \d+\})?$`)
	// namesHit is a line that names one such client by itself.
	namesHit     = regexp.MustCompile(`^Client (?:process |\{PID: )(\d+)\b.* (?:to be torn down|encountered a fatal GPU error\.)$`)
	refusesCards = regexp.MustCompile(`(?i)(not|only) supported`)
)

// serverLog follows server.log.
type serverLog struct {
	offset int64
	// listing is true while the lines are those of the clients that a fault hit.
	listing bool
	// failure is the line in which a server said why it did not start, if one did.
	failure string
}

// take reads a line, and returns the client that it names as hit by a fault, or 0.
func (l *serverLog) take(line string) int {
	text := strings.TrimSpace(logPrefix.ReplaceAllString(line, ""))
	if text == "" {
		return 0
	}
	match := listed.FindStringSubmatch(text)
	if match == nil || !l.listing {
		l.listing = listsHit.MatchString(text)
		if strings.HasPrefix(text, failsToStart) {
			l.failure = text
		}
		match = namesHit.FindStringSubmatch(text)
	}
	if match == nil {
		return 0
	}
	if pid, ok := parsePID(match[1]); ok {
		return pid
	}
	return 0
}

// readLogs copies the server's new lines to the supervisor's log, and returns the clients that they name as hit.
func (s *server) readLogs(ctx context.Context) (hit []int) {
	l := &s.daemon.log
	for _, name := range []string{"control.log", "server.log"} {
		file, err := os.OpenFile(s.file(logDir, name), os.O_RDWR, 0)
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
