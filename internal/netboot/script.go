package netboot

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"text/template"
	"unicode"

	"github.com/berth-project/berth/internal/textfile"
)

// maxCommandLine is the kernel's limit, less what a loader adds. Past it, the kernel would cut the line short.
const maxCommandLine = 2048 - 128

var (
	//go:embed templates
	templateFiles embed.FS
	templates     = template.Must(template.ParseFS(templateFiles, "templates/*"))
	//go:embed templates/leave.cfg
	leaveConfig []byte

	// argumentPattern splits as the kernel does: at spaces outside of double quotes.
	argumentPattern = regexp.MustCompile(`(?:"[^"]*"?|[^\s"])+`)
	// ipxeSyntax finds what iPXE would interpret. It has no way to quote.
	ipxeSyntax = regexp.MustCompile(`\$\{|\\|(^|\s)(#|(\|\||&&|;)(\s|$))`)
)

// script fills a template.
type script struct {
	// Sources are the places of the kernel and the initrd, to be tried in order.
	Sources   []string
	Arguments string
}

func (s script) render(name string) ([]byte, error) {
	var out bytes.Buffer
	err := templates.ExecuteTemplate(&out, name, s)
	return out.Bytes(), err
}

// netConfig has GRUB try HTTP, and then TFTP, which is far slower but which every GRUB for networks has.
func netConfig(b Boot, u urls) ([]byte, error) {
	return grubConfig(b,
		fmt.Sprintf("(http,%s)/%s", netip.AddrPortFrom(b.Server, u.port), pathOf(b, "")),
		fmt.Sprintf("(tftp,%s)/%s", b.Server, pathOf(b, "")))
}

func grubConfig(b Boot, sources ...string) ([]byte, error) {
	arguments, err := kernelArguments(b)
	if err != nil {
		return nil, err
	}
	for i, a := range arguments {
		// GRUB puts double quotes back around an argument that has spaces.
		arguments[i] = "'" + strings.NewReplacer(`"`, "", "'", `'\''`).Replace(a) + "'"
	}
	return script{sources, strings.Join(arguments, " ")}.render("grub.cfg")
}

func ipxeScript(b Boot, u urls) ([]byte, error) {
	arguments, err := kernelArguments(b)
	if err != nil {
		return nil, err
	}
	line := strings.Join(arguments, " ")
	if found := ipxeSyntax.FindString(line); found != "" {
		return nil, fmt.Errorf("the netboot image's cmdline holds %q, which iPXE would interpret; take it out", strings.TrimSpace(found))
	}
	return script{[]string{u.of(b, "")}, line}.render("boot.ipxe")
}

// kernelArguments are the ticket, and then the image's own.
func kernelArguments(b Boot) ([]string, error) {
	own, err := imageArguments(b.Dir)
	if err != nil {
		return nil, err
	}
	all := append([]string{b.Argument}, own...)
	if size := len(strings.Join(all, " ")); size > maxCommandLine {
		return nil, fmt.Errorf("the kernel's arguments take %d bytes, and %d fit; shorten the netboot image's cmdline, or give the Machine fewer dhcpLeases", size, maxCommandLine)
	}
	return all, nil
}

func imageArguments(dir string) ([]string, error) {
	f, err := os.OpenInRoot(dir, cmdlineFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, 4*maxCommandLine))
	if err == nil {
		raw, err = textfile.Clean(raw)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the netboot image's cmdline: %w", err)
	}
	if len(raw) > maxCommandLine {
		return nil, fmt.Errorf("the netboot image's cmdline is longer than the %d bytes that the kernel takes; shorten it", maxCommandLine)
	}
	return argumentPattern.FindAllString(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, string(raw)), -1), nil
}
