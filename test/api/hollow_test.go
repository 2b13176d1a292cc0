package api_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

const hollowWorkload = `{apiVersion: v1, kind: Pod, metadata: {name: work}, spec: {nodeName: hollow-0000, containers: [{name: main, image: none}]}}`

func TestHollowFleet(t *testing.T) {
	t.Parallel()
	const size, budget = 6, 3
	c := lab.NewControlPlane(t)
	c.Install(t)
	controller, look := c.StartController(t), c.WatchFleet(t)
	await := func(what string, holds func(*lab.Census) bool) {
		t.Helper()
		lab.Await(t, what, func() (err error) {
			look(func(now *lab.Census) {
				if !holds(now) {
					err = fmt.Errorf("there is %+v", *now)
				}
			})
			return err
		})
	}
	booted := func(times int) func(*lab.Census) bool {
		return func(now *lab.Census) bool {
			return now.Ready == size && now.Open == 0 && slices.Equal(slices.Collect(maps.Values(now.Boots)), slices.Repeat([]int{times}, size))
		}
	}
	c.Apply(t, lab.HollowConfiguration(1, fmt.Sprint(budget)))
	fleet := c.StartHollow(t, size, "--capacity=example.com/gpu=4", "--bad-image=3$")
	await("all to join", booted(1))
	awaitField(t, c, "node/hollow-0005", `{.status.capacity.example\.com/gpu} {.spec.taints[*].key}`, "4 berth.unbounded-cloud.io/hollow")
	for _, level := range []string{"berth-agents", "berth-heartbeats"} {
		served := fmt.Sprintf(`apiserver_flowcontrol_dispatched_requests_total{flow_schema=%q,priority_level=%[1]q}`, level)
		lab.Await(t, "requests at the priority level "+level, func() error {
			if !strings.Contains(c.Kubectl(t, "get", "--raw", "/metrics"), served) {
				return fmt.Errorf("the API server has no series %s", served)
			}
			return nil
		})
	}

	t.Log("Each host reboots once, although the API server and the controller restart in between.")
	c.Apply(t, hollowWorkload)
	c.Kubectl(t, "wait", "pod/work", "--for=condition=Ready")
	c.Apply(t, lab.HollowOperation("reboot", v1alpha3.OperationHostSoftReboot, fmt.Sprint(budget)))
	await("the first to begin", func(now *lab.Census) bool { return now.MostOpen > 0 })
	controller.Stop()
	c.StopAPIServer(t)
	c.StartAPIServer(t)
	c.StartController(t)
	awaitField(t, c, "machineoperation/reboot", "{.status.phase}", "Complete")
	await("one reboot each", booted(2))
	if c.TryKubectl("", "get", "pod/work").Code == 0 {
		t.Error("the pod was not drained")
	}

	t.Log("A good version reaches all, and a bad one is rolled back.")
	c.Apply(t, lab.HollowConfiguration(2, fmt.Sprint(budget)))
	await("the update", func(now *lab.Census) bool { return booted(3)(now) && now.Running["hollow-v2"] == size })
	c.Apply(t, lab.HollowConfiguration(3, fmt.Sprint(budget)))
	pluginSays(t, c, []string{"rollout", "status", "hollow"}, 1, "halted", "kubelet.service keeps failing")
	await("all to be back", func(now *lab.Census) bool {
		return now.Ready == size && now.Open == 0 && now.Running["hollow-v2"] == size
	})
	look(func(now *lab.Census) {
		if now.Machines != size || now.MostOpen > budget {
			t.Errorf("there were %d Machines, and %d operations at once", now.Machines, now.MostOpen)
		}
	})

	c.PutInSite(t)
	await("a pod network", func(now *lab.Census) bool { return now.Peers == size })

	pluginSays(t, c, []string{"agent-upgrade", "hollow-0001"}, 1, "hollow machine")
	pluginSays(t, c, []string{"remove", "--selector=fleet=hollow", "--max-unavailable=100%", "--yes"}, 0)
	if result := fleet.Wait(); result.Code != 0 {
		t.Errorf("berth-hollow ends with %s", result)
	}
}
