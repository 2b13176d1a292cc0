package clusterconfig

// Controller says how the controller runs.
type Controller struct {
	// Image is that of the controller's Deployment. Without one, the controller runs beside the cluster.
	Image string `json:"image,omitempty"`
}
