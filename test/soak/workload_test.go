package soak

import (
	"strconv"
	"strings"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/test/lab"
)

// workload writes numbered records to the node's disk, twice a second, and goes on from the last after a restart. Each
// is a file that appears whole or not at all.
const workload = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: records}
spec:
  selector: {matchLabels: {app: records}}
  template:
    metadata: {labels: {app: records}}
    spec:
      terminationGracePeriodSeconds: 5
      tolerations: [{operator: Exists}]
      volumes: [{name: data, hostPath: {path: /srv/records, type: DirectoryOrCreate}}]
      containers:
        - name: main
          image: BUSYBOX
          volumeMounts: [{name: data, mountPath: /data}]
          command:
            - sh
            - -c
            - |
              trap exit TERM; cd /data; n=$(ls | wc -l)
              while sleep 0.5; do echo "record $n" >.next && sync .next && mv .next $n && n=$((n + 1)); done
`

var recordsOnHost = hostpath.DefaultState.Root() + "/srv/records"

// noteRecords remembers how far each workload has come, where the host answers.
func (s *soak) noteRecords() {
	for _, h := range s.hosts {
		if listed := h.Run("ls", recordsOnHost); listed.Code == 0 {
			count := len(strings.Fields(listed.Stdout))
			if count < s.written[h.Name()] {
				s.t.Errorf("%s had %d records, and now has %d", h.Name(), s.written[h.Name()], count)
			}
			s.written[h.Name()] = count
		}
	}
}

func (s *soak) checkRecords(h *lab.TestHost) {
	lines := strings.Split(strings.TrimSpace(h.MustRun("sh", "-ec", "cd "+recordsOnHost+"; ls | sort -n | xargs cat")), "\n")
	for i, line := range lines {
		if line != "record "+strconv.Itoa(i) {
			s.t.Fatalf("%s: record %d reads %q", h.Name(), i, line)
		}
	}
	if s.t.Logf("%s has %d whole records", h.Name(), len(lines)); len(lines) <= s.written[h.Name()] {
		s.t.Errorf("%s had %d records before the end, and has written none since", h.Name(), s.written[h.Name()])
	}
}
