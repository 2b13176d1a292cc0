package lab

import "testing"

// PushBusybox pushes Busybox under another tag, with a layer of its own that holds the tag in /tag.
func (c *Cluster) PushBusybox(t testing.TB, tag string) Image {
	t.Helper()
	image, err := c.cluster.PushBusybox(t.Context(), tag)
	must(t, err)
	return image
}
