package clusterconfig

import (
	"crypto/sha256"
	"encoding/hex"
	"time"
)

const (
	loginsAnnotation  = "berth.unbounded-cloud.io/logins-revision"
	anchorsAnnotation = "berth.unbounded-cloud.io/anchors"
	makersAnnotation  = "berth.unbounded-cloud.io/makers-revision"
	spreadAnnotation  = "berth.unbounded-cloud.io/spread"
	maxSpread         = time.Hour
)

// News is what the controller tells all hosts, in annotations of the ConfigMap.
type News struct {
	// Logins names the pull secret's present content. A host whose grant names another renews it.
	Logins string
	// Anchors and Makers do the same for the addresses and CAs, and for the trusted makers of TPMs.
	Anchors, Makers string
	// Spread is the time over which hosts follow a change of the ConfigMap, each at a moment of its own.
	Spread time.Duration
}

// NewsOn reads the ConfigMap's annotations.
func NewsOn(annotations map[string]string) News {
	spread, _ := time.ParseDuration(annotations[spreadAnnotation])
	return News{
		Logins: annotations[loginsAnnotation], Anchors: annotations[anchorsAnnotation], Makers: annotations[makersAnnotation],
		Spread: min(max(spread, 0), maxSpread),
	}
}

// Annotate adds the news to the ConfigMap's annotations, which may be nil.
func (n News) Annotate(annotations map[string]string) map[string]string {
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[loginsAnnotation], annotations[spreadAnnotation] = n.Logins, n.Spread.String()
	annotations[anchorsAnnotation], annotations[makersAnnotation] = n.Anchors, n.Makers
	return annotations
}

// NoLogins is the revision of a cluster that has no pull secret.
const NoLogins = "none"

// LoginsRevision names a pull secret's content. Its UID keeps those who can read only ConfigMaps from testing guesses.
func LoginsRevision(uid string, content []byte) string {
	sum := sha256.Sum256(append([]byte(uid), content...))
	return hex.EncodeToString(sum[:8])
}
