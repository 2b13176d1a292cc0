package network

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func FuzzResolvers(f *testing.F) {
	f.Add("# made by hand\r\nnameserver 10.0.0.53 ; near\nnameserver fe80::1%eth0\nsearch a.example .\n")
	f.Add("nameserver 127.0.0.53\nnameserver ::ffff:0.0.0.0\ndomain example\noptions edns0")
	f.Fuzz(func(t *testing.T, text string) {
		r := parseResolvers(text)
		written := "search " + strings.Join(r.Search, " ") + "\n"
		for _, ip := range r.Servers {
			if ip.Unmap().IsLoopback() || ip.Unmap().IsUnspecified() || ip.Zone() != "" || r.LoopbackOnly {
				t.Errorf("no pod can reach %s", ip)
			}
			written += fmt.Sprintln("nameserver", ip)
		}
		if again := parseResolvers(written); !slices.Equal(again.Servers, r.Servers) || !slices.Equal(again.Search, r.Search) {
			t.Errorf("%+v is read back as %+v", r, again)
		}
	})
}
