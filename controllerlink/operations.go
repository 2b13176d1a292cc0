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

// DownloadAgent opens the build of the agent that the controller serves. Only ctx bounds the download.
func (l *Link) DownloadAgent(ctx context.Context, arch string) (body io.ReadCloser, err error) {
	for _, controller := range controllers(l.opts.Controller, l.Credential()) {
		if body, err = controller.download(ctx, enroll.AgentPath+arch); !wrongAddress(err) {
			break
		}
	}
	return body, err
}

func (c Controller) download(ctx context.Context, path string) (io.ReadCloser, error) {
	s := c.newSession()
	s.client.Timeout = 0
	s.client.Transport.(*http.Transport).DisableKeepAlives = true
	response, err := s.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	return nil, errors.Join(s.refusal(response), response.Body.Close())
}

// refusal reads an answer that is not 200.
func (s *session) refusal(response *http.Response) error {
	refusal := &enroll.Refusal{}
	if json.NewDecoder(io.LimitReader(response.Body, enroll.MaxBody)).Decode(refusal) != nil || refusal.Reason == "" {
		return fmt.Errorf("%w at %s: the server there answered %s", ErrControllerUnreachable, s.URL, response.Status)
	}
	return refusal
}
