package controllerlink

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
)

// ClusterConfig returns the cluster's defaults as this host follows them, which in a large fleet may be minutes late.
func (l *Link) ClusterConfig(ctx context.Context) (config clusterconfig.Config, err error) {
	l.mu.Lock()
	cm := l.settings
	l.mu.Unlock()
	if cm == nil {
		if cm, err = l.api.configMaps.get(ctx, clusterconfig.ConfigMap); err != nil {
			return config, err
		}
	}
	return clusterconfig.Parse(cm.Data)
}

// SettingsRevision changes when ClusterConfig or the pull secret may have.
func (l *Link) SettingsRevision() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settings == nil {
		return ""
	}
	return l.settings.Data[clusterconfig.ConfigKey] + clusterconfig.NewsOn(l.settings.Annotations).Logins
}

// watchSettings follows the cluster's defaults. It takes each change at a random moment, so that one edit does not
// make a whole fleet renew, or restart a service, in the same second.
func (l *Link) watchSettings(ctx context.Context) (stop func()) {
	var (
		mu sync.Mutex
		// latest outlives its deletion, since some tools replace an object by deleting it first.
		latest  *corev1.ConfigMap
		waiting *time.Timer
		spread  time.Duration
	)
	take := func() {
		mu.Lock()
		defer mu.Unlock()
		if waiting = nil; latest != nil {
			l.takeSettings(latest)
		}
	}
	stopWatch := l.api.configMaps.follow(ctx, named(clusterconfig.ConfigMap), func(found []*corev1.ConfigMap) {
		mu.Lock()
		defer mu.Unlock()
		cm := only(found)
		if cm == nil {
			return
		}
		var delay time.Duration
		if latest != nil {
			spread = max(spread, clusterconfig.NewsOn(latest.Annotations).Spread)
			delay = rand.N(spread + 1)
		}
		if latest = cm; waiting == nil {
			waiting = time.AfterFunc(delay, take)
		}
	})
	return func() {
		stopWatch()
		mu.Lock()
		defer mu.Unlock()
		if latest = nil; waiting != nil {
			waiting.Stop()
		}
	}
}

func (l *Link) takeSettings(cm *corev1.ConfigMap) {
	l.mu.Lock()
	changed := l.settings == nil || l.settings.ResourceVersion != cm.ResourceVersion
	if l.settings = cm; changed {
		l.heard = announced{} // The same news as before may follow other news that this host renewed under.
	}
	l.mu.Unlock()
	if changed {
		l.wake.send()
		l.opts.Changed()
	}
}

// announced is the part of a grant that hosts hear of through the cluster's defaults.
type announced struct{ controller, apiServer, logins, anchors, makers string }

// announced is zero while the defaults are not known. It needs l.mu held.
func (l *Link) announced() announced {
	if l.settings == nil {
		return announced{}
	}
	config, err := clusterconfig.Parse(l.settings.Data)
	if err != nil {
		return announced{}
	}
	news := clusterconfig.NewsOn(l.settings.Annotations)
	return announced{config.Endpoint, config.APIServer, news.Logins, news.Anchors, news.Makers}
}

// outdated reports whether a renewal would bring something new. It asks once for each announcement, since a grant may
// be ahead of the news, or keep an address that does answer. It needs l.mu held.
func (l *Link) outdated() bool {
	now := l.announced()
	if l.credential == nil || now == (announced{}) || now == l.heard {
		return false
	}
	g := l.credential.Grant
	differs := func(news, held string) bool { return news != "" && news != held }
	return now.controller != g.Controller.URL || now.apiServer != g.APIServer.URL || differs(now.logins, g.LoginsRevision) ||
		differs(now.anchors, g.Anchors()) || (l.credential.KeyType == v1alpha3.KeyTypeTPM && differs(now.makers, g.MakersRevision))
}
