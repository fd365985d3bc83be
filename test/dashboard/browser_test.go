package dashboard

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	cdplog "github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"quotient.dev/quotient/test/internal/expect"
)

func chromium() string {
	for _, name := range []string{"chromium", "chromium-browser"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

// tab is the page in a browser of its own. Its test fails if it complains in the console, or asks anything of another origin.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu         sync.Mutex
	requests   int
	complaints []string
}

func open(t *testing.T, url string) *tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(chromium()), chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	for _, flag := range []string{"disable-background-networking", "disable-component-update", "disable-sync", "no-first-run"} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	p := &tab{t: t, ctx: ctx}
	origin, _, _ := strings.Cut(url, "#")
	must(t, chromedp.Listen(ctx, func(event any) { p.see(event, origin) }))
	t.Cleanup(func() {
		if complaints := p.takeComplaints(); len(complaints) > 0 || p.requests == 0 {
			t.Errorf("after %d requests the page has these complaints: %q", p.requests, complaints)
		}
	})
	p.do(chromedp.EmulateViewport(1440, 900), chromedp.Navigate(url))
	p.awaitText("#status", "Live")
	return p
}

func (p *tab) see(event any, origin string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		if p.requests++; !strings.HasPrefix(e.Request.URL, origin) {
			p.complaints = append(p.complaints, "a request to "+e.Request.URL)
		}
	case *cdplog.EventEntryAdded:
		p.complaints = append(p.complaints, e.Entry.Text+" "+e.Entry.URL)
	case *runtime.EventExceptionThrown:
		p.complaints = append(p.complaints, (&chromedp.ExceptionError{ExceptionDetails: e.ExceptionDetails}).Error())
	case *runtime.EventConsoleAPICalled:
		p.complaints = append(p.complaints, fmt.Sprintf("a call of console.%s", e.Type))
	}
}

func (p *tab) takeComplaints() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := p.complaints
	p.complaints = nil
	return all
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, expect.GiveUpAfter)
	defer cancel()
	must(p.t, chromedp.Do(ctx, steps...))
}

// eval returns the value of an expression as text.
func (p *tab) eval(format string, args ...any) string {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+fmt.Sprintf(format, args...)+")"))
	must(p.t, err)
	return value
}

func (p *tab) await(expression, want string) {
	p.t.Helper()
	eventually(p.t, func() error {
		if got := p.eval("%s", expression); got != want {
			return fmt.Errorf("%s is %q, want %q", expression, got, want)
		}
		return nil
	})
}

func (p *tab) text(selector string) string {
	p.t.Helper()
	return p.eval("document.querySelector(%q)?.textContent", selector)
}

func (p *tab) awaitText(selector string, parts ...string) {
	p.t.Helper()
	eventually(p.t, func() error {
		text := p.text(selector)
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return fmt.Errorf("%s lacks %q: %s", selector, part, text)
			}
		}
		return nil
	})
}

// expect checks the value of an expression now, for what needs no new frame.
func (p *tab) expect(expression, want string) {
	p.t.Helper()
	if got := p.eval("%s", expression); got != want {
		p.t.Errorf("%.200s is %q, want %q", expression, got, want)
	}
}

// expectAll checks the texts of all the elements that a selector picks.
func (p *tab) expectAll(selector string, want ...string) {
	p.t.Helper()
	p.expect(fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.textContent).join(" | ")`, selector), strings.Join(want, " | "))
}

// filter replaces the text of the filter by typing.
func (p *tab) filter(text string) {
	p.t.Helper()
	p.eval(`document.querySelector("#search").select()`)
	p.do(chromedp.Focus(chromedp.CSS("#search")), chromedp.KeyEvent(kb.Backspace+text))
}

func (p *tab) click(selector string) {
	p.t.Helper()
	p.do(chromedp.Click(chromedp.CSS(selector)))
}

func (p *tab) prefer(scheme string) {
	p.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	must(p.t, err)
}

// look checks that the page fits a phone and a desktop. If QUOTIENT_SCREENSHOTS names a folder, it leaves pictures there.
func (p *tab) look(name string) {
	p.t.Helper()
	for _, width := range []int64{390, 1440} {
		p.do(chromedp.EmulateViewport(width, 900))
		if p.eval("document.documentElement.scrollWidth > innerWidth") == "true" {
			p.t.Errorf("%s is wider than %d pixels", name, width)
		}
		if folder := os.Getenv("QUOTIENT_SCREENSHOTS"); folder != "" {
			for _, scheme := range []string{"dark", "light"} {
				p.prefer(scheme)
				screenshot := chromedp.FullScreenshot(100)
				if p.eval(`document.querySelector("dialog").open`) == "true" { // The side panel covers only the window.
					screenshot = chromedp.CaptureScreenshot()
				}
				picture, err := chromedp.Run(p.ctx, screenshot)
				must(p.t, err)
				must(p.t, os.WriteFile(filepath.Join(folder, fmt.Sprintf("%s-%d-%s.png", name, width, scheme)), picture, 0o644))
			}
		}
	}
}
