package tpm

import (
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
)

// findNV describes an NV index, or returns nil if it is not there or was never written.
func (c *conn) findNV(handle tpm2.TPMHandle) (*tpm2.TPMSNVPublic, error) {
	response, err := tpm2.NVReadPublic{NVIndex: handle}.Execute(c)
	if errors.Is(err, tpm2.TPMRCHandle) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look up NV index %#08x: %w", uint32(handle), err)
	}
	index, err := response.NVPublic.Contents()
	if err != nil || !index.Attributes.Written {
		return nil, err
	}
	return index, nil
}

// readNV returns all of an NV index, or nil where findNV does.
func (c *conn) readNV(handle tpm2.TPMHandle) ([]byte, error) {
	index, err := c.findNV(handle)
	if index == nil {
		return nil, err
	}
	name, err := tpm2.NVName(index)
	if err != nil {
		return nil, err
	}
	limit, err := c.property(tpm2.TPMPTNVBufferMax)
	if err != nil {
		return nil, err
	}
	if limit == 0 {
		limit = 512
	}
	// The profile lets these indices authorise their own reading, so the owner's password is not needed.
	named := tpm2.NamedHandle{Handle: handle, Name: *name}
	var data []byte
	for size := int(index.DataSize); len(data) < size; {
		want := min(size-len(data), int(min(limit, maxResponse/2)))
		response, err := tpm2.NVRead{AuthHandle: named, NVIndex: named, Size: uint16(want), Offset: uint16(len(data))}.Execute(c)
		if err == nil && len(response.Data.Buffer) == 0 {
			err = errors.New("the answer is empty")
		}
		if err != nil {
			return nil, fmt.Errorf("read NV index %#08x: %w", uint32(handle), err)
		}
		data = append(data, response.Data.Buffer...)
	}
	return data, nil
}

// property returns one of the TPM's properties, or zero if it does not report it.
func (c *conn) property(p tpm2.TPMPT) (uint32, error) {
	response, err := tpm2.GetCapability{Capability: tpm2.TPMCapTPMProperties, Property: uint32(p), PropertyCount: 1}.Execute(c)
	if err != nil {
		return 0, err
	}
	list, err := response.CapabilityData.Data.TPMProperties()
	if err != nil || len(list.TPMProperty) == 0 || list.TPMProperty[0].Property != p {
		return 0, err
	}
	return list.TPMProperty[0].Value, nil
}
