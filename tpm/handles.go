package tpm

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

// key is a key that is loaded in the TPM.
type key struct {
	tpm2.NamedHandle
	public tpm2.TPMTPublic
}

func (c *conn) readKey(handle tpm2.TPMHandle) (*key, error) {
	response, err := tpm2.ReadPublic{ObjectHandle: handle}.Execute(c)
	if err != nil {
		return nil, err
	}
	public, err := response.OutPublic.Contents()
	if err != nil {
		return nil, err
	}
	return &key{tpm2.NamedHandle{Handle: handle, Name: response.Name}, *public}, nil
}

func (c *conn) flush(handle tpm2.TPMHandle) error {
	if tpm2.TPMHT(handle>>24) == tpm2.TPMHTPersistent {
		return nil
	}
	if _, err := (tpm2.FlushContext{FlushHandle: handle}).Execute(c); err != nil {
		return fmt.Errorf("free handle %#08x: %w", uint32(handle), err)
	}
	return nil
}

// release flushes a handle in a deferred call. An earlier error is the cause, and stays.
func (c *conn) release(handle tpm2.TPMHandle, err *error) {
	if flushErr := c.flush(handle); *err == nil {
		*err = flushErr
	}
}

// loaded lists the transient objects or, for TPMHTHMACSession, the loaded sessions of both types.
func (c *conn) loaded(kind tpm2.TPMHT) ([]tpm2.TPMHandle, error) {
	return c.handlesFrom(tpm2.TPMHandle(kind) << 24)
}

// handlesFrom lists up to 64 handles of one type, in order.
func (c *conn) handlesFrom(first tpm2.TPMHandle) ([]tpm2.TPMHandle, error) {
	response, err := tpm2.GetCapability{Capability: tpm2.TPMCapHandles, Property: uint32(first), PropertyCount: 64}.Execute(c)
	if err != nil {
		return nil, err
	}
	list, err := response.CapabilityData.Data.Handles()
	if err != nil {
		return nil, err
	}
	return list.Handle, nil
}

// reclaim frees what a run that died left in a TPM with no resource manager, which has room for about three keys.
//
// Every run loads its AK first and frees it last, and such a TPM serves one connection at a time, so a marked AK is a
// dead run's. Only then is anything freed, and only what a run makes: an EK, and a session on its way to the EK's
// policy. Behind a resource manager, no other connection's keys are listed.
func (c *conn) reclaim(ekTemplate tpm2.TPMTPublic) error {
	objects, err := c.loaded(tpm2.TPMHTTransient)
	if err != nil {
		return err
	}
	var aks, eks []tpm2.TPMHandle
	for _, handle := range objects {
		switch k, err := c.readKey(handle); {
		case err != nil: // not a key: a hash sequence, for one
		case bytes.Equal(k.public.AuthPolicy.Buffer, akMark[:]):
			aks = append(aks, handle)
		case fitsTemplate(k.public, ekTemplate):
			eks = append(eks, handle)
		}
	}
	if len(aks) == 0 {
		return c.broken
	}
	sessions, err := c.loaded(tpm2.TPMHTHMACSession)
	if err != nil {
		return err
	}
	policy := ekTemplate.AuthPolicy.Buffer
	steps := [][]byte{make([]byte, len(policy)), policies256.a, policies384.a, policy}
	sessions = slices.DeleteFunc(sessions, func(session tpm2.TPMHandle) bool {
		response, err := tpm2.PolicyGetDigest{PolicySession: session}.Execute(c)
		return err != nil || !slices.ContainsFunc(steps, func(step []byte) bool { return bytes.Equal(step, response.PolicyDigest.Buffer) })
	})
	for _, handle := range slices.Concat(sessions, eks, aks) {
		err = errors.Join(err, c.flush(handle))
	}
	return err
}
