package redfish

import (
	"context"
	"net"
	"path"
	"slices"
	"strings"

	"github.com/stmcginnis/gofish/common"
)

// Description is what Berth would use of a system. Its text is safe to print, and no list is nil.
type Description struct {
	System       string     `json:"system"`
	Manufacturer string     `json:"manufacturer"`
	Model        string     `json:"model"`
	Serial       string     `json:"serial"`
	PowerState   PowerState `json:"powerState"`
	ResetTypes   []string   `json:"resetTypes"`
	// MACs are the host's, in lower case and in the BMC's order.
	MACs []string `json:"macs"`
	// LinkUp is those of MACs that the BMC sees a link on.
	LinkUp []string `json:"linkUp"`
	// Media is the path of the first drive that Insert would try, or empty.
	Media string `json:"media"`
	// MediaBootTarget is the boot target for that drive.
	MediaBootTarget string   `json:"mediaBootTarget"`
	BootTargets     []string `json:"bootTargets"`
	// BootMode is UEFI, Legacy or empty.
	BootMode string `json:"bootMode"`
	// BootProtocols are those of PXE, HTTP and VirtualMedia, in this order, that the BMC can start.
	BootProtocols []string `json:"bootProtocols"`
	// Warnings tell what could not be read, and why.
	Warnings []string `json:"warnings"`
}

// Describe reads a system and changes nothing. Network cards and drives that cannot be read are only warned of.
func (s *System) Describe(ctx context.Context) (Description, error) {
	state, err := s.bootState(ctx)
	if err != nil {
		return Description{}, err
	}
	c := state.system
	resetTypes, err := s.resetTypes(ctx, c)
	if err != nil {
		return Description{}, err
	}
	d := Description{
		System: clip(c.ID), Manufacturer: clip(c.Manufacturer), Model: clip(c.Model), Serial: clip(c.SerialNumber),
		PowerState: c.power(), ResetTypes: clipAll(resetTypes),
		BootTargets: clipAll(state.targets()), BootMode: clip(c.Boot.Mode.value),
		MACs: []string{}, LinkUp: []string{}, BootProtocols: []string{}, Warnings: []string{},
	}
	if err := s.addMACs(ctx, c.EthernetInterfaces, &d); err != nil {
		d.Warnings = append(d.Warnings, "reading the network cards: "+err.Error())
	}
	slots, err := s.slots(ctx, c)
	if err != nil {
		d.Warnings = append(d.Warnings, "reading the virtual drives: "+err.Error())
	}
	if err != nil && ctx.Err() != nil {
		return Description{}, err
	}
	if len(slots) > 0 {
		d.Media, d.MediaBootTarget = clip(fillable(slots)[0].link), s.target(state, Boot{Source: Media})
	}
	for _, protocol := range []struct{ name, target string }{{"PXE", targetPXE}, {"HTTP", targetHTTP}, {"VirtualMedia", d.MediaBootTarget}} {
		if state.overridable() && protocol.target != "" && allows(state.targets(), protocol.target) {
			d.BootProtocols = append(d.BootProtocols, protocol.name)
		}
	}
	return d, ctx.Err()
}

func (s *System) addMACs(ctx context.Context, collection common.Link, d *Description) error {
	links, failure := s.session.members(ctx, collection)
	for _, link := range links {
		var card struct {
			MACAddress, PermanentMACAddress, LinkStatus string
			Links                                       struct{ HostInterface common.Link }
		}
		if err := s.session.get(ctx, link, &card); err != nil && !absent(err) {
			if !refused(err) {
				return err
			}
			failure = err
		}
		mac := usableMAC(card.MACAddress, card.PermanentMACAddress)
		toBMC := card.Links.HostInterface != "" || strings.EqualFold(path.Base(link), "ToManager")
		if mac == "" || toBMC || slices.Contains(d.MACs, mac) {
			continue
		}
		d.MACs = append(d.MACs, mac)
		if card.LinkStatus == "LinkUp" {
			d.LinkUp = append(d.LinkUp, mac)
		}
	}
	return failure
}

// usableMAC returns the first of the candidates that an Ethernet card could have.
func usableMAC(candidates ...string) string {
	for _, text := range candidates {
		mac, err := net.ParseMAC(strings.TrimSpace(text))
		if err == nil && len(mac) == 6 && mac[0]&1 == 0 && slices.Max(mac) != 0 {
			return mac.String()
		}
	}
	return ""
}

func clipAll(texts []string) []string {
	clipped := []string{}
	for _, text := range texts[:min(len(texts), maxMembers)] {
		clipped = append(clipped, clip(text))
	}
	return clipped
}
