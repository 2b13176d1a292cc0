package podnet

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/network"
)

// ownKey returns the node's private key, which never leaves the host. It makes one if there is none that can be read.
func ownKey(state hostpath.State) (wgtypes.Key, error) {
	text, err := os.ReadFile(state.WireGuardKey())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return wgtypes.Key{}, err
	}
	key, err := wgtypes.ParseKey(strings.TrimSpace(string(text)))
	if err == nil {
		return key, nil
	}
	if key, err = wgtypes.GeneratePrivateKey(); err != nil {
		return key, err
	}
	return key, durable.WriteFile(state.WireGuardKey(), []byte(key.String()+"\n"), 0o600)
}

// setWireGuardPeers touches only the peers that differ, so that the others keep their sessions.
func setWireGuardPeers(key wgtypes.Key, peers []peer) error {
	client, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer client.Close()
	device, err := client.Device(WireGuardLink)
	if err != nil {
		return fmt.Errorf("reading the link %s: %w", WireGuardLink, err)
	}
	surplus := map[wgtypes.Key]wgtypes.Peer{}
	for _, p := range device.Peers {
		surplus[p.PublicKey] = p
	}
	var config wgtypes.Config
	for _, p := range peers {
		want := wgtypes.PeerConfig{ReplaceAllowedIPs: true, Endpoint: net.UDPAddrFromAddrPort(netip.AddrPortFrom(p.address.Addr(), WireGuardPort))}
		if want.PublicKey, err = wgtypes.ParseKey(p.key); err != nil {
			continue // The controller publishes no such key.
		}
		for _, to := range p.ranges {
			want.AllowedIPs = append(want.AllowedIPs, *network.IPNet(to))
		}
		if have := surplus[want.PublicKey]; !p.is(have) {
			config.Peers = append(config.Peers, want)
		}
		delete(surplus, want.PublicKey)
	}
	for key := range surplus {
		config.Peers = append(config.Peers, wgtypes.PeerConfig{PublicKey: key, Remove: true})
	}
	if device.PrivateKey.PublicKey() != key.PublicKey() || device.ListenPort != WireGuardPort {
		config.PrivateKey, config.ListenPort = &key, new(WireGuardPort)
	} else if config.Peers == nil {
		return nil
	}
	if err := client.ConfigureDevice(WireGuardLink, config); err != nil {
		return fmt.Errorf("configuring the link %s on UDP port %d: %w", WireGuardLink, WireGuardPort, err)
	}
	return nil
}

func (p peer) is(have wgtypes.Peer) bool {
	return have.Endpoint != nil && network.AddrOf(have.Endpoint.IP) == p.address.Addr() && len(have.AllowedIPs) == len(p.ranges) &&
		!slices.ContainsFunc(have.AllowedIPs, func(n net.IPNet) bool { return !slices.Contains(p.ranges, network.PrefixOf(&n)) })
}
