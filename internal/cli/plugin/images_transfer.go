package plugin

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/image/oci"
)

// registryFlags say how this computer reaches registries, beside what the cluster's settings say of them.
type registryFlags struct {
	plainHTTP []string
	caFile    string

	plain oci.PlainHosts
	ca    string
}

func addRegistryFlags(cmd *cobra.Command) *registryFlags {
	r := &registryFlags{}
	cmd.Flags().StringSliceVar(&r.plainHTTP, "plain-http-registry", nil, "a registry, as `HOST` or HOST:PORT, that needs no TLS (repeatable)")
	cmd.Flags().StringVar(&r.caFile, "extra-ca", "", "a PEM `file` of more CAs to trust for registries")
	return r
}

func (r *registryFlags) read(ms *mistakes) {
	var err error
	r.plain, err = oci.ParsePlainHosts(r.plainHTTP)
	ms.check("plain-http-registry", err)
	if r.caFile != "" {
		r.ca, err = readCertificates(r.caFile)
		ms.check("extra-ca", err)
	}
}

func (r *registryFlags) client(cmd *cobra.Command, set *imageSet) oci.Client {
	clusters, _ := oci.ParsePlainHosts(set.cluster.PlainHTTPRegistries)
	return oci.Client{
		Transport: egress.Route{ExtraCA: strings.TrimSpace(r.ca + "\n" + set.cluster.ExtraCA)}.Transport(),
		PlainHTTP: slices.Concat(r.plain, clusters),
		Logins:    authn.DefaultKeychain,
		OnPause: func(d time.Duration) {
			say(cmd, "A registry is busy or limits the rate; waiting %s", d.Round(100*time.Millisecond))
		},
	}
}

// gather reads every manifest before anything is written, so that one run names all the images that cannot be had.
func (s *imageSet) gather(cmd *cobra.Command, client oci.Client, platforms []v1.Platform) ([]oci.Named, error) {
	var all []oci.Named
	var faults []string
	for _, image := range s.images {
		origin := client.Origin(image.ref)
		if s.bundle != nil {
			digest, _ := s.bundle.Find(image.ref) // The set holds only what the bundle has.
			origin = s.bundle.Origin(digest)
		}
		content, err := origin.Gather(cmd.Context(), platforms)
		if cmd.Context().Err() != nil {
			return nil, cmd.Context().Err()
		}
		if err != nil {
			faults = append(faults, fmt.Sprintf("%s: %v", image.ref, err))
		}
		all = append(all, oci.Named{Content: content, Ref: image.ref, Node: image.node})
	}
	if len(faults) > 0 {
		return nil, errors.New("nothing was written, because these images cannot be read:\n  " + strings.Join(faults, "\n  ") +
			"\nLogins come from `docker login`. To leave an image out, edit the output of `images list`, and give it with --offline --file")
	}
	return all, nil
}
