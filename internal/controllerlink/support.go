package controllerlink

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/berth-project/berth/internal/enroll"
)

// SendSupportBundle gives the controller what a SupportBundle operation has asked for.
func (l *Link) SendSupportBundle(ctx context.Context, operation string, archive []byte) (err error) {
	credential := l.Credential()
	for _, controller := range controllers(l.opts.Controller, credential) {
		if err = controller.sendBundle(ctx, credential.Grant.Token, operation, archive); !wrongAddress(err) {
			break
		}
	}
	return err
}

func (c Controller) sendBundle(ctx context.Context, token, operation string, archive []byte) error {
	s := c.newSession()
	defer s.close()
	s.token, s.client.Timeout = token, enroll.SupportBundleTimeout+time.Minute
	response, err := s.send(ctx, http.MethodPut, enroll.SupportBundlePath+operation, archive)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusNoContent {
		err = s.refusal(response)
	}
	return errors.Join(err, response.Body.Close())
}
