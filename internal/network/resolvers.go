package network

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// Resolvers is the host's DNS configuration, as far as pods can use it.
type Resolvers struct {
	Servers []netip.Addr
	Search  []string
	// LoopbackOnly says that the host has servers, but none that a pod could reach.
	LoopbackOnly bool
}

// resolverFiles are tried in turn. The later ones hold the real servers behind a local stub.
var resolverFiles = []string{
	"/etc/resolv.conf",
	"/run/systemd/resolve/resolv.conf",
	"/run/NetworkManager/no-stub-resolv.conf",
}

// HostResolvers finds the servers that really answer the host's queries. It looks behind the stubs as it does behind
// a server on loopback.
func HostResolvers(stubs ...netip.Addr) (Resolvers, error) {
	return readResolvers(resolverFiles, stubs)
}

func readResolvers(files []string, stubs []netip.Addr) (Resolvers, error) {
	var first Resolvers
	for i, path := range files {
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return Resolvers{}, err
		}
		r := parseResolvers(string(text), stubs...)
		if !r.LoopbackOnly {
			return r, nil
		}
		if i == 0 {
			first = r
		}
	}
	return first, nil
}

func parseResolvers(text string, stubs ...netip.Addr) Resolvers {
	var r Resolvers
	var loopback bool
	for line := range strings.Lines(text) {
		if i := strings.IndexAny(line, "#;"); i >= 0 {
			line = line[:i]
		}
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "search", "domain":
			r.Search = slices.DeleteFunc(words[1:], func(domain string) bool { return domain == "." })
		case "nameserver":
			switch ip, err := netip.ParseAddr(words[1]); {
			case err != nil:
			case ip.IsLoopback(), ip.Unmap().IsUnspecified(), slices.Contains(stubs, ip):
				loopback = true
			case ip.Zone() == "" && !slices.Contains(r.Servers, ip): // A zone names a link that no pod has.
				r.Servers = append(r.Servers, ip)
			}
		}
	}
	r.LoopbackOnly = loopback && len(r.Servers) == 0
	return r
}
