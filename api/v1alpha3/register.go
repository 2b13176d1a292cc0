package v1alpha3

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	// GroupVersion names this API.
	GroupVersion = schema.GroupVersion{Group: "unbounded-cloud.io", Version: "v1alpha3"}
	// SchemeBuilder collects the kinds of this API.
	SchemeBuilder = &runtime.SchemeBuilder{addKinds}
	// AddToScheme teaches a scheme all the kinds and their lists.
	AddToScheme = SchemeBuilder.AddToScheme
)

// Resource qualifies a plural, such as "machines", with this API's group.
func Resource(resource string) schema.GroupResource {
	return GroupVersion.WithResource(resource).GroupResource()
}

func addKinds(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion,
		&Machine{}, &MachineList{},
		&MachineConfiguration{}, &MachineConfigurationList{},
		&MachineConfigurationVersion{}, &MachineConfigurationVersionList{},
		&MachineOperation{}, &MachineOperationList{},
		&MachineOperationCredential{}, &MachineOperationCredentialList{},
		&Site{}, &SiteList{},
		&SiteNodeSlice{}, &SiteNodeSliceList{},
		&TrustPolicy{}, &TrustPolicyList{},
		&JoinRequest{}, &JoinRequestList{},
		&RevokedKey{}, &RevokedKeyList{},
	)
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}
