package controllerlink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fetch"
)

func (l *Link) watchOperations(ctx context.Context) (stop func()) {
	own := fields.OneTermEqualSelector("spec.machineRef", l.opts.Name)
	return l.api.operations.follow(ctx, own, func(found []*v1alpha3.MachineOperation) {
		l.mu.Lock()
		l.operations = found
		l.mu.Unlock()
		l.opts.Changed()
	})
}

// Operations returns this Machine's operations as last watched, or nil until they are known. They must not be changed.
func (l *Link) Operations() []*v1alpha3.MachineOperation {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.operations
}

// GetOperation reads an operation from the API server.
func (l *Link) GetOperation(ctx context.Context, name string) (*v1alpha3.MachineOperation, error) {
	return l.api.operations.get(ctx, name)
}

// WriteOperation sets an operation's status, and fails with a conflict if the operation is no longer as given.
func (l *Link) WriteOperation(ctx context.Context, op *v1alpha3.MachineOperation, status v1alpha3.MachineOperationStatus) (*v1alpha3.MachineOperation, error) {
	return applyStatus(ctx, l.api.operations, "MachineOperation", metav1.ObjectMeta{Name: op.Name, ResourceVersion: op.ResourceVersion}, status)
}

// DownloadAgent is fetch.File for the build of the agent that the controller serves. It fills in the request's URL
// and transport.
func (l *Link) DownloadAgent(ctx context.Context, arch string, r fetch.Request, to string) (err error) {
	for _, controller := range controllers(l.opts.Controller, l.Credential()) {
		s := controller.newSession()
		r.URL, r.Transport = s.URL+enroll.AgentPath+arch, downloadTransport{s}
		_, err = fetch.File(ctx, r, to)
		if s.close(); !wrongAddress(err) {
			break
		}
	}
	return err
}

// downloadTransport gives a download the errors of any other request to the controller.
type downloadTransport struct{ *session }

func (t downloadTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("User-Agent", userAgent())
	response, err := t.client.Transport.RoundTrip(request)
	switch {
	case errors.Is(err, ErrControllerUntrusted), errors.Is(err, ErrClock):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w at %s: %w%s", ErrControllerUnreachable, t.URL, err, proxyHint(t.Proxy, request))
	case fetch.Answers(response), response.StatusCode == http.StatusTooManyRequests:
		return response, nil
	}
	return nil, errors.Join(t.refusal(response), response.Body.Close())
}

// refusal reads an answer that is not 200.
func (s *session) refusal(response *http.Response) error {
	refusal := &enroll.Refusal{}
	if json.NewDecoder(io.LimitReader(response.Body, enroll.MaxBody)).Decode(refusal) != nil || refusal.Reason == "" {
		return fmt.Errorf("%w at %s: the server there answered %s", ErrControllerUnreachable, s.URL, response.Status)
	}
	return refusal
}
