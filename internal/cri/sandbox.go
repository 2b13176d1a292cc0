package cri

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"
)

// ErrSandboxImage marks a failure to get the pause image, which may only mean that the link is lost.
var ErrSandboxImage = errors.New("the sandbox image cannot be had")

// imageFailure is how containerd 1.7 and 2 say so. Their status code is that of the cause.
var imageFailure = regexp.MustCompile(`failed to (get sandbox|pull|pull and unpack) image`)

var errEnded = errors.New("a sandbox starts but ends at once; check the sandbox image and the runtime")

const (
	// No pod can have this namespace, whose name is no DNS label.
	probeNamespace, probeName = "berth.probe", "sandbox"
	// The kubelet looks for orphans every two seconds, so it cannot get in the way this many times in a row.
	probeTries = 3
	// tidyTime is how long the removal of a sandbox may go on after the caller has given up.
	tidyTime = 5 * time.Second
)

// TrySandbox shows that the runtime can start pods: it starts a sandbox on the host's network, sees it ready, and
// removes it, with any that an interrupted try has left.
func (c *Client) TrySandbox(ctx context.Context) (err error) {
	for range probeTries {
		if err = c.startProbe(ctx); !errors.Is(err, errEnded) {
			break
		}
	}
	after, cancel := outlast(ctx, tidyTime)
	defer cancel()
	if err != nil && (imageFailure.MatchString(err.Error()) || ctx.Err() != nil && c.lacksSandboxImage(after)) {
		err = fmt.Errorf("%w: %w", ErrSandboxImage, err)
	}
	return cmp.Or(err, c.removeProbes(after))
}

func (c *Client) lacksSandboxImage(ctx context.Context) bool {
	const image, name = 1, 1
	if c.SandboxImage == "" {
		return false
	}
	status, err := c.exchange(ctx, "ImageService/ImageStatus", nested(image, textField(name, c.SandboxImage)))
	return err == nil && len(status.child(image)) == 0
}

// outlast returns a context that ends some time after ctx.
func outlast(ctx context.Context, by time.Duration) (context.Context, func()) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(by, cancel) })
	return longer, func() { stop(); cancel() }
}

func (c *Client) startProbe(ctx context.Context) error {
	response, err := c.call(ctx, "RunPodSandbox", probeRequest())
	if err != nil {
		return err
	}
	pods, err := c.Pods(ctx)
	if err == nil && !slices.ContainsFunc(pods, func(p Pod) bool { return p.ID == response.text(1) && p.Ready }) {
		return errEnded
	}
	return err
}

func probeRequest() []byte {
	const (
		config                        = 1
		metadata, linux               = 1, 8
		name, uid, namespace          = 1, 2, 3
		cgroupParent, securityContext = 1, 2
		namespaces                    = 1
		network, ofNode               = 1, 2
	)
	return nested(config,
		// A new UID each time, since the runtime holds the name of a start that was interrupted until it has undone it.
		nested(metadata, textField(name, probeName), textField(uid, rand.Text()), textField(namespace, probeNamespace)),
		nested(linux,
			// The systemd driver needs a slice. Below kubepods.slice the kubelet would count it as a pod.
			textField(cgroupParent, "/system.slice"),
			nested(securityContext, nested(namespaces, numberField(network, ofNode)))))
}

// removeProbes goes by what is left, since a call may fail only because the kubelet is removing the same sandbox.
func (c *Client) removeProbes(ctx context.Context) (failure error) {
	for try := 0; ; try++ {
		pods, err := c.Pods(ctx)
		pods = slices.DeleteFunc(pods, func(p Pod) bool { return p.Name != probeNamespace+"/"+probeName })
		if err != nil || len(pods) == 0 {
			return err
		}
		if try == probeTries {
			return failure
		}
		for _, p := range pods {
			if err = c.StopPod(ctx, p.ID); err == nil {
				_, err = c.call(ctx, "RemovePodSandbox", withID(p.ID))
			}
			failure = cmp.Or(err, failure)
		}
	}
}
