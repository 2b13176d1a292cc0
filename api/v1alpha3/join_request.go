package v1alpha3

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// JoinRequest is a host that has proved a key which nothing admits, and waits for `kubectl berth approve`. The
// controller makes and deletes it. Its name is the key's fingerprint, which the host prints too.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=jreq
// +kubebuilder:printcolumn:name=Machine,type=string,JSONPath=`.spec.machineName`
// +kubebuilder:printcolumn:name=Serial,type=string,JSONPath=`.status.serialNumber`
// +kubebuilder:printcolumn:name=MACs,type=string,JSONPath=`.status.macs`
// +kubebuilder:printcolumn:name=From,type=string,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name=TPM,type=string,JSONPath=`.status.certificate.state`
// +kubebuilder:printcolumn:name=Known,type=boolean,JSONPath=`.status.known`
// +kubebuilder:printcolumn:name=Approved,type=boolean,JSONPath=`.spec.approved`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Key,type=string,priority=1,JSONPath=`.spec.keyHash`
type JoinRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Which key asks for which name, and the answer.
	Spec JoinRequestSpec `json:"spec"`
	// What helps to recognise the host.
	Status JoinRequestStatus `json:"status,omitzero"`
}

// JoinRequestList is a page of JoinRequests.
//
// +kubebuilder:object:root=true
type JoinRequestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []JoinRequest `json:"items"`
}

// JoinRequestSpec is fixed but for the answer, so that an approval holds only for what was seen.
//
// +kubebuilder:validation:XValidation:rule="self.machineName == oldSelf.machineName && self.keyHash == oldSelf.keyHash && self.keyType == oldSelf.keyType",message="only approved can be changed"
type JoinRequestSpec struct {
	// The Machine that the host wants to be.
	// +kubebuilder:validation:MaxLength=63
	MachineName string `json:"machineName"`
	// Where the host keeps its key: TPM or KeyFile.
	// +kubebuilder:validation:MaxLength=16
	KeyType KeyType `json:"keyType"`
	// The hash of the key that it has proved, as sha256:HEX. For a TPM this is the endorsement key.
	// +kubebuilder:validation:MaxLength=71
	KeyHash string `json:"keyHash"`
	// Pins the key to that Machine, which must exist, when the host next asks.
	// +optional
	Approved bool `json:"approved"`
}

// JoinRequestStatus describes a waiting host.
type JoinRequestStatus struct {
	// Its serial number, by its own word.
	SerialNumber string `json:"serialNumber,omitempty"`
	// The addresses of its network cards, by its own word.
	// +listType=atomic
	MACs []string `json:"macs,omitempty"`
	// The IP address, or IPv6 /64, from which it first asked.
	Address string `json:"address,omitempty"`
	// Whether a trusted manufacturer vouches for its TPM.
	Certificate *EKCertificate `json:"certificate,omitempty"`
	// True if the Machine's Node still bears the controller's mark of this very key: the host has only lost its pin.
	// +optional
	Known bool `json:"known"`
	// When it last asked, to ten minutes. The request is deleted an hour after that, or a day if it is approved.
	LastSeenAt metav1.Time `json:"lastSeenAt,omitzero"`
}
