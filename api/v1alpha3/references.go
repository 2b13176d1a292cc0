package v1alpha3

// LocalObjectReference names an object whose kind and namespace follow from the field that holds it.
type LocalObjectReference struct {
	// The object's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}

// NamespacedSecretReference names a whole Secret.
type NamespacedSecretReference struct {
	// The Secret's name.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// The Secret's namespace.
	// +kubebuilder:validation:MinLength=1
	Namespace string `json:"namespace"`
}

// SecretKeySelector names the entry of a Secret that holds an SSH key.
type SecretKeySelector struct {
	// The Secret's name.
	Name string `json:"name"`
	// The Secret's namespace.
	Namespace string `json:"namespace"`
	// The entry to read.
	// +kubebuilder:default=ssh-privatekey
	Key string `json:"key,omitempty"`
}

// DefaultRedfishPasswordKey is the entry that a RedfishPasswordSelector reads unless it names another.
const DefaultRedfishPasswordKey = "password"

// RedfishPasswordSelector names the entry of a Secret that holds a BMC's password.
type RedfishPasswordSelector struct {
	// The Secret's name.
	Name string `json:"name"`
	// The Secret's namespace.
	Namespace string `json:"namespace"`
	// The entry to read.
	// +kubebuilder:default=password
	Key string `json:"key,omitempty"`
}

// KeyOrDefault returns the entry to read, also for a value that no API server has defaulted.
func (s RedfishPasswordSelector) KeyOrDefault() string {
	if s.Key == "" {
		return DefaultRedfishPasswordKey
	}
	return s.Key
}

// ConfigMapKeySelector names one entry of a ConfigMap.
type ConfigMapKeySelector struct {
	// The ConfigMap's name.
	Name string `json:"name"`
	// The ConfigMap's namespace.
	Namespace string `json:"namespace"`
	// The entry to read.
	// +kubebuilder:default=user-data
	Key string `json:"key,omitempty"`
}
