package resolve

import (
	"reflect"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
)

// Any difference would be rolled out to running hosts.
func TestBareMetalSettingsLeaveTheNodeAlone(t *testing.T) {
	in := withTemplate(t, `{host: {image: os/one, provisioningFormat: Ignition}}`)
	in.Cluster.Metal = clusterconfig.Metal{Enabled: true, NetbootImage: "os/boot"}
	in.Machine = parse[v1alpha3.MachineSpec](t, `{host: {image: os/two, netboot: {image: os/three, dhcpLeases: [{mac: "52:54:00:12:34:56"}]}}}`)
	if with, without := mustResolve(t, in), mustResolve(t, withTemplate(t, `{}`)); !reflect.DeepEqual(with, without) {
		t.Errorf("got %+v, want %+v", with, without)
	}
}
