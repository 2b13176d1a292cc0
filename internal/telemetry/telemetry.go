// Package telemetry sends the controller's traces to an OpenTelemetry collector. Until Start is called, spans cost
// next to nothing and go nowhere.
package telemetry

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth-project/berth/internal/version"
)

const service = "berth-controller"

// Tracer makes Berth's spans.
func Tracer() trace.Tracer { return otel.Tracer(service) }

// Start sends spans to a collector by OTLP over HTTP. stop delivers those that are left.
func Start(ctx context.Context, endpoint string) (stop func() error, err error) {
	u, err := url.Parse(endpoint)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return nil, errors.New("must be a URL such as http://collector.monitoring:4318")
	}
	if !strings.HasSuffix(u.Path, "/v1/traces") {
		u = u.JoinPath("v1/traces")
	}
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(u.String()))
	if err != nil {
		return nil, err
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(resource.NewSchemaless(
		attribute.String("service.name", service), attribute.String("service.version", version.Version))))
	otel.SetTracerProvider(provider)
	return func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		return provider.Shutdown(ctx)
	}, nil
}

// End ends a span, as a failure if there is an error.
func End(span trace.Span, err error, options ...trace.SpanEndOption) {
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End(options...)
}

// Follow gives a span to each request that is made within another, and lets the server continue the trace. Watches and
// the like belong to none, and stay out of the traces.
func Follow(next http.RoundTripper) http.RoundTripper { return follower{next} }

type follower struct{ next http.RoundTripper }

func (f follower) RoundTrip(r *http.Request) (*http.Response, error) {
	if !trace.SpanFromContext(r.Context()).IsRecording() {
		return f.next.RoundTrip(r)
	}
	ctx, span := Tracer().Start(r.Context(), r.Method, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(attribute.String("url.path", r.URL.Path)))
	r = r.Clone(ctx)
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(r.Header))
	response, err := f.next.RoundTrip(r)
	if err == nil {
		span.SetAttributes(attribute.Int("http.response.status_code", response.StatusCode))
	}
	End(span, err)
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport, to close its connections.
func (f follower) WrappedRoundTripper() http.RoundTripper { return f.next }
