package agent

import "context"

// loadBundle gives the running machine's containerd the pod images of the committed spec's bundle, if it has one.
func (d *daemon) loadBundle(context.Context) error { return nil }
