package enrolment

import (
	"path"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/berth-project/berth/api/v1alpha3"
)

var (
	requests = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "berth_enrolment_requests_total", Help: "Requests to enrol or renew, by the step of the protocol and the reason of the answer.",
	}, []string{"step", "reason"})
	requestTime = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
		Name: "berth_enrolment_duration_seconds", Help: "How long those took that succeeded.", Buckets: prometheus.ExponentialBuckets(0.005, 3, 9),
	}, []string{"step"})
)

// count is for the routes of the protocol, whose paths are fixed.
func count(route string, began time.Time, err error) {
	step := path.Base(route)
	if err != nil {
		requests.WithLabelValues(step, string(asRefusal(err).Reason)).Inc()
		return
	}
	requests.WithLabelValues(step, v1alpha3.ReasonSucceeded).Inc()
	requestTime.WithLabelValues(step).Observe(time.Since(began).Seconds())
}
