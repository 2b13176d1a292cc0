package api_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

func kernelModulesFindTheirImages(t *testing.T, c *lab.ControlPlane, registry string) {
	pushDeclaring(t, registry+"/gpu:6.1.0-1", "amd64", "")
	pushDeclaring(t, registry+"/gpu:6.1.0-2", "arm64", "")
	template := fmt.Sprintf(`{agent: {image: %q, kernelModules: [{name: gpu, imageRepoSecret: {name: drivers},
		kernelMappings: [{regexp: '^6\.', containerImage: "%s/gpu:${KERNEL_FULL_VERSION}"}]}]}}`, registry+"/gpu:6.1.0-1", registry)
	p := newProfile(t, c, "modules", template)
	user, other := newMember(t, c, "modules", p.token()), newMember(t, c, "no-modules", jointoken.Spec{})
	p.gives(user.name, 1)

	t.Log("Only a host that is given the version gets the logins, and apart from those for its pods.")
	if got := renews(t, user.wireHost).ModuleLogins; len(got) > 0 {
		t.Errorf("without the Secret: %v", got)
	}
	c.Kubectl(t, "-n", clusterconfig.Namespace, "create", "secret", "docker-registry", "drivers", "--docker-server=r.example", "--docker-username=u", "--docker-password=p")
	want := []enroll.PullCredential{{Registry: "r.example", Username: "u", Password: "p"}}
	if g := renews(t, user.wireHost); !slices.Equal(g.ModuleLogins["drivers"], want) || len(g.PullCredentials) > 0 {
		t.Errorf("got %v and %v", g.ModuleLogins, g.PullCredentials)
	}
	claim := fmt.Sprintf(`{"status": {"configuration": {"name": %q, "version": 1, "versionName": "%[1]s-v1"}}}`, p.name)
	c.Kubectl(t, "patch", "machine", other.name, "--subresource=status", "--type=merge", "-p", claim)
	if got := renews(t, other.wireHost).ModuleLogins; len(got) > 0 {
		t.Errorf("a host that only claims to run it got %v", got)
	}

	t.Log("The plan asks the registry, for the architectures that hosts have.")
	c.Kubectl(t, "patch", "machine", user.name, "--subresource=status", "--type=merge", "-p",
		`{"status": {"inventory": {"kernel": "6.1.0-1", "cpu": {"architecture": "amd64"}}}}`)
	plan := func(kernel string, code int, phrases ...string) {
		t.Helper()
		pluginSays(t, c, []string{"rollout", "plan", "--kernel", kernel}, code, phrases...)
	}
	plan("6.1.0-1", 0, p.name+"-v1", "Found")
	plan("6.1.0-2", 1, "NoImage", "arm64")
	plan("6.1.0-3", 1, "NoImage", registry+"/gpu:6.1.0-3", "no image was found for gpu")
	plan("7.0.0", 1, "Unmapped", "matches the kernel 7.0.0")
	plan("latest", 1, "--kernel: ")
	pluginSays(t, c, []string{"images", "list"}, 0, "kernel module gpu of "+p.name)
}
