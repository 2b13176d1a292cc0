package cri

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// mishap is what goes wrong in a runtime. The e2e tests try a real one, where none of this can be timed.
type mishap struct {
	refusal           string
	hangs, hasImage   bool
	killed, contested int
}

type runtime struct {
	mishap
	mu     sync.Mutex
	ready  map[string]bool
	made   int
	giveUp func()
}

func (r *runtime) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	asked, _ := parse(body[prefixSize:])
	method := path.Base(request.URL.Path)
	if method == "RunPodSandbox" && r.hangs {
		r.giveUp()
		<-request.Context().Done()
		return
	}
	answer, refusal := r.answer(method, asked.text(1))
	if w.Header().Set("Grpc-Status", "0"); refusal != "" {
		w.Header().Set("Grpc-Status", "2")
		w.Header().Set("Grpc-Message", refusal)
	}
	_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(answer))), answer...))
}

func (r *runtime) answer(method, id string) (answer []byte, refusal string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch method {
	case "RunPodSandbox":
		if r.refusal != "" {
			return nil, r.refusal
		}
		r.made++
		r.ready[strconv.Itoa(r.made)] = r.made > r.killed
		return textField(1, strconv.Itoa(r.made)), ""
	case "ListPodSandbox":
		answer = nested(1, textField(1, "workload"), nested(2, textField(1, probeName), textField(3, "default")))
		for id, ready := range r.ready {
			state := numberField(3, map[bool]uint64{false: 1}[ready])
			answer = append(answer, nested(1, textField(1, id), nested(2, textField(1, probeName), textField(3, probeNamespace)), state)...)
		}
	case "RemovePodSandbox":
		if r.contested--; r.contested >= 0 {
			return nil, "already being removed"
		}
		delete(r.ready, id)
	case "StopPodSandbox":
		if id == "workload" {
			r.ready["a workload was stopped"] = true
			r.contested = 99
		}
	case "ImageStatus":
		if r.hasImage {
			answer = nested(1, textField(1, "sha256:0"))
		}
	}
	return answer, ""
}

func TestTrySandbox(t *testing.T) {
	for name, c := range map[string]struct {
		mishap
		want    string
		ofImage bool
	}{
		"the kubelet kills it":       {mishap: mishap{killed: 2}},
		"the kubelet removes it too": {mishap: mishap{contested: 2}},
		"it always ends":             {mishap{killed: 99}, "ends at once", false},
		"no runc":                    {mishap{refusal: "runc: not found"}, "runc: not found", false},
		"no image in 1.7":            {mishap{refusal: `failed to get sandbox image "p": refused`}, "refused", true},
		"no image in 2":              {mishap{refusal: `failed to pull image "p": refused`}, "refused", true},
		"the pull hangs":             {mishap{hangs: true}, "canceled", true},
		"the start hangs":            {mishap{hangs: true, hasImage: true}, "canceled", false},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			r := &runtime{mishap: c.mishap, ready: map[string]bool{"leftover": true}, giveUp: cancel}
			client := serve(t, r)
			client.SandboxImage = "p"
			err := client.TrySandbox(ctx)
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) || errors.Is(err, ErrSandboxImage) != c.ofImage {
				t.Errorf("got %v, want %q; of the image: %t", err, c.want, c.ofImage)
			}
			if pods, err := client.Pods(t.Context()); len(pods) != 1 {
				t.Errorf("left are %v (%v), want only the workload", pods, err)
			}
		})
	}
}

func serve(t *testing.T, handler http.Handler) *Client {
	socket := filepath.Join(t.TempDir(), "sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := http.Server{Protocols: new(http.Protocols), Handler: handler}
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return New(socket)
}
