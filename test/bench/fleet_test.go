package bench

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

var sizes = flag.String("machines", "500,5000", "the sizes of the fleets; each is held against the first")

const (
	budgetPercent = 10
	// stuck is how long a fleet may make no progress.
	stuck = 5 * time.Minute
	// largestSite bounds the fleets that get a pod network, in which each hollow machine holds a list of all the others.
	largestSite = 1000
)

// cost is what the controller has spent on each machine.
type cost struct{ milliseconds, requests float64 }

// fleet is one size's control plane, with hollow machines.
type fleet struct {
	*lab.ControlPlane
	t          *testing.T
	r          report
	size       int
	controller *lab.Controller
	metrics    string
	look       func(func(*lab.Census))
	// base holds the costs of the first size.
	base map[string]cost
}

func fleets(t *testing.T, r report) {
	base := map[string]cost{}
	for size := range strings.SplitSeq(*sizes, ",") {
		t.Run(size, func(t *testing.T) {
			// The servers trade memory for time. The controller runs as it does anywhere.
			t.Setenv("GOGC", "400")
			t.Setenv("GOMEMLIMIT", "9GiB")
			f := &fleet{ControlPlane: lab.NewControlPlane(t), t: t, r: r, size: value(strconv.Atoi(size))(t), base: base, metrics: lab.FreeAddress(t)}
			f.run()
		})
	}
}

func (f *fleet) title(what string) string { return fmt.Sprintf("%d machines: %s", f.size, what) }

func (f *fleet) run() {
	t, budget := f.t, fmt.Sprintf(`"%d%%"`, budgetPercent)
	// Heartbeats are Kubernetes' own load, and those of 5,000 nodes would take up this machine. Its ttl controller goes on
	// annotating Nodes long after a cluster has grown, which would pass for idle writes.
	f.RestartControllerManager(t, "--node-monitor-grace-period=2h", "--controllers=*,-ttl")
	f.Install(t)
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	f.controller, f.look = f.StartController(t, "--metrics-listen", f.metrics), f.WatchFleet(t)
	f.Apply(t, lab.HollowConfiguration(1, budget))

	f.phase("enrolment", func() { f.StartHollow(t, f.size, "--heartbeat=30m", "--pods=false") }, func(now *lab.Census) int { return now.Ready })
	f.look(func(now *lab.Census) {
		f.r.atMost(f.title("lost or duplicated"), "", "", float64(max(now.Machines-f.size, f.size-now.Machines)), 0, "")
	})
	f.steadyState()
	f.phase("selector operation", func() { f.Apply(t, lab.HollowOperation("all", v1alpha3.OperationNodeReboot, budget)) }, f.completed(0))
	f.phase("rolling update", func() { f.Apply(t, lab.HollowConfiguration(2, budget)) }, f.completed(1))
	f.look(func(now *lab.Census) {
		f.r.atMost(f.title("most operations at once"), "", "", float64(now.MostOpen), float64(f.size*budgetPercent/100), "")
		f.r.note(f.title("updates begun too late, and ordered again"), "%d", now.Ended[v1alpha3.OperationPhaseFailed])
	})
	peak := value(f.controller.Memory())(t).Peak
	f.restart()
	if f.size <= largestSite {
		f.phase("joining one Site", func() { f.PutInSite(t) }, func(now *lab.Census) int { return now.Peers })
	}
	f.look(func(now *lab.Census) {
		f.r.atMost(f.title("largest object"), "", "", float64(now.Largest)/1024, 512, " KB")
	})
	f.r.atMost(f.title("controller's peak memory"), "", "", megabytes(max(peak, value(f.controller.Memory())(t).Peak)), 300, " MB")
}

// completed counts the operations that have succeeded, after those of the earlier phases.
func (f *fleet) completed(earlier int) func(*lab.Census) int {
	return func(now *lab.Census) int {
		if len(now.Failures) > 0 {
			f.t.Fatalf("operations have failed:\n%s", strings.Join(now.Failures, "\n"))
		}
		return now.Ended[v1alpha3.OperationPhaseComplete] - earlier*f.size
	}
}

// await waits for as long as a count moves towards a goal.
func (f *fleet) await(what string, goal int, count func() int) {
	last, moved, told := -1, time.Now(), time.Now()
	for ; last < goal; time.Sleep(200 * time.Millisecond) {
		if now := count(); now > last {
			last, moved = now, time.Now()
		} else if time.Since(moved) > stuck {
			f.t.Fatalf("%s has stopped at %d of %d", what, last, goal)
		}
		if time.Since(told) > 30*time.Second {
			f.t.Logf("%s: %d of %d, with a load of %s", what, last, goal, load())
			told = time.Now()
		}
	}
}

func (f *fleet) seen(count func(*lab.Census) int) func() int {
	return func() (n int) {
		f.look(func(now *lab.Census) { n = count(now) })
		return n
	}
}

// sum adds up the series of a page of metrics whose name and labels begin so.
func sum(page, series string) (total float64) {
	for _, found := range regexp.MustCompile(`(?m)^`+series+`\S* (\S+)$`).FindAllStringSubmatch(page, -1) {
		n, _ := strconv.ParseFloat(found[len(found)-1], 64)
		total += n
	}
	return total
}

func (f *fleet) spent() cost {
	response, err := http.Get("http://" + f.metrics + "/metrics")
	must(f.t, err)
	defer response.Body.Close()
	page := string(value(io.ReadAll(response.Body))(f.t))
	return cost{1000 * sum(page, "process_cpu_seconds_total") / float64(f.size), sum(page, "rest_client_requests_total") / float64(f.size)}
}

func (f *fleet) apiServerSeconds() float64 {
	return sum(f.Kubectl(f.t, "get", "--raw", "/metrics"), "process_cpu_seconds_total")
}

func (f *fleet) phase(what string, begin func(), done func(*lab.Census) int) {
	before, server := f.spent(), f.apiServerSeconds()
	took := timed(func() {
		begin()
		f.await(what, f.size, f.seen(done))
	})
	after := f.spent()
	each := cost{after.milliseconds - before.milliseconds, after.requests - before.requests}
	f.r.note(f.title(what), "%.0f s, and %.0f s of the API server's CPU", took.Seconds(), f.apiServerSeconds()-server)
	base, known := f.base[what]
	if !known {
		f.base[what] = each
		f.r.note("  controller's CPU and requests for each", "%.1f ms, %.1f", each.milliseconds, each.requests)
		return
	}
	f.r.atMost("  controller's CPU for each", fmt.Sprintf("%.1f ms", each.milliseconds), fmt.Sprintf("%.1f ms", base.milliseconds), each.milliseconds/base.milliseconds, 1.5, "")
	f.r.atMost("  its requests for each", fmt.Sprintf("%.1f", each.requests), fmt.Sprintf("%.1f", base.requests), each.requests/base.requests, 1.5, "")
}

// writes counts the requests, also those that changed nothing, to write any kind that Berth writes. It leaves out leases.
func writes(t *testing.T, c *lab.ControlPlane) float64 {
	const kinds = `(group="unbounded-cloud.io"[^}]*|resource="(events|configmaps|secrets)"[^}]*|resource="nodes",scope="resource",subresource="",)`
	return sum(c.Kubectl(t, "get", "--raw", "/metrics"), `apiserver_request_total\{[^}]*`+kinds+`verb="(APPLY|PATCH|PUT|POST|DELETE)"`)
}

// steadyState begins once the last reports of the enrolment have come in, and outlasts an agent's slowest routine.
func (f *fleet) steadyState() {
	before := -1.0
	for began := time.Now(); time.Since(began) < stuck; time.Sleep(6 * time.Second) {
		was := before
		if before = writes(f.t, f.ControlPlane); before == was {
			break
		}
	}
	time.Sleep(70 * time.Second)
	f.r.atMost(f.title("writes when idle"), "", "", writes(f.t, f.ControlPlane)-before, 0, "")
}

// restart kills the API server and the controller while some machines reboot.
func (f *fleet) restart() {
	t, some := f.t, min(f.size, 50)
	var names []string
	for i := range some {
		names = append(names, fmt.Sprintf("hollow-%04d", i*f.size/some))
	}
	f.Kubectl(t, append(append([]string{"label", "machines"}, names...), "some=yes")...)
	f.Apply(t, strings.Replace(lab.HollowOperation("some", v1alpha3.OperationNodeReboot, `"50%"`), "fleet: hollow", `some: "yes"`, 1))
	f.await("the first reboot", 1, f.seen(func(now *lab.Census) int { return now.Open + f.completed(2)(now) }))
	f.controller.Kill()
	f.StopAPIServer(t)
	f.StartAPIServer(t)
	back, reached := time.Now(), map[int]time.Duration{}
	f.await("reconnecting", f.size, func() int {
		page := f.TryKubectl("", "get", "--raw", "/metrics").Stdout
		watches := int(sum(page, `apiserver_longrunning_requests\{[^}]*resource="machines",scope="resource"`))
		for _, percent := range []int{10, 50, 100} {
			if watches*100 >= percent*f.size {
				reached[percent] = cmp.Or(reached[percent], time.Since(back))
			}
		}
		time.Sleep(time.Second)
		return watches
	})
	f.r.note(f.title("back after a restart"), "a tenth in %.0f s, half in %.0f s, all in %.0f s", reached[10].Seconds(), reached[50].Seconds(), reached[100].Seconds())
	f.controller = f.StartController(t, "--metrics-listen", f.metrics)
	f.await("the reboots", some, f.seen(f.completed(2)))
	boots := f.seen(func(now *lab.Census) (n int) {
		for _, each := range now.Boots {
			n += each
		}
		return n
	})
	f.await("the Nodes", 3*f.size+some, boots)
	f.r.atMost(f.title("operations repeated"), "", "", float64(boots()-3*f.size-some), 0, "")
}
