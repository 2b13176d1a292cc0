package controllerlink

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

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
		mu      sync.Mutex
		latest  *corev1.ConfigMap
		waiting *time.Timer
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
		var delay time.Duration
		if cm := only(found); cm != nil && latest != nil {
			delay = rand.N(clusterconfig.NewsOn(cm.Annotations).Spread + 1)
		}
		if latest = only(found); waiting == nil {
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
	before := l.SettingsRevision()
	l.mu.Lock()
	l.settings = cm
	l.mu.Unlock()
	if l.SettingsRevision() != before {
		l.wake.send()
		l.opts.Changed()
	}
}

// newLogins returns the revision of the logins that the cluster has announced and this host has yet to ask for, if any.
// It asks once for each, since the grant may be ahead of the news, or the Secret of no use. It needs l.mu held.
func (l *Link) newLogins() string {
	if l.settings == nil || l.credential == nil {
		return ""
	}
	announced := clusterconfig.NewsOn(l.settings.Annotations).Logins
	if announced == l.credential.Grant.LoginsRevision || announced == l.askedLogins {
		return ""
	}
	return announced
}
