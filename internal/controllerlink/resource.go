package controllerlink

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/berth-project/berth/api/v1alpha3"
)

const (
	// requestTimeout bounds every request but a watch.
	requestTimeout = 20 * time.Second
	fieldManager   = "berth-agent"
)

// scheme knows only the kinds that the agent uses. client-go's own would double the binary.
var scheme = sync.OnceValue(func() *runtime.Scheme {
	s := runtime.NewScheme()
	s.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.ConfigMap{}, &corev1.Node{}, &corev1.NodeList{}, &corev1.Pod{}, &corev1.PodList{})
	metav1.AddToGroupVersion(s, corev1.SchemeGroupVersion)
	if err := errors.Join(certificatesv1.AddToScheme(s), v1alpha3.AddToScheme(s)); err != nil {
		panic(err)
	}
	return s
})

func restClient(host string, client *http.Client, gv schema.GroupVersion) (rest.Interface, error) {
	config := &rest.Config{Host: host, APIPath: "/apis", QPS: 20, Burst: 40, WarningHandler: rest.NoWarnings{}}
	if gv.Group == "" {
		config.APIPath = "/api"
	}
	config.GroupVersion = &gv
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme()).WithoutConversion()
	return rest.RESTClientForConfigAndClient(config, client)
}

// resource is a client for the objects of type T, whose pointer must be a runtime.Object. client-go's gentype does
// the same, but brings its fakes and the OpenAPI packages into the binary.
type resource[T any] struct {
	client          rest.Interface
	name, namespace string
}

func (r resource[T]) request(verb *rest.Request) *rest.Request {
	return verb.NamespaceIfScoped(r.namespace, r.namespace != "").Resource(r.name)
}

func (r resource[T]) do(ctx context.Context, request *rest.Request) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := new(T)
	if err := request.Do(ctx).Into(any(result).(runtime.Object)); err != nil {
		return nil, plain(err)
	}
	return result, nil
}

func (r resource[T]) get(ctx context.Context, name string) (*T, error) {
	return r.do(ctx, r.request(r.client.Get()).Name(name))
}

func (r resource[T]) create(ctx context.Context, object *T) (*T, error) {
	return r.do(ctx, r.request(r.client.Post()).Body(object))
}

// applyStatus claims the given status of one of Berth's objects, and no other field.
func applyStatus[T, S any](ctx context.Context, r resource[T], kind string, object metav1.ObjectMeta, status S) (*T, error) {
	body, err := json.Marshal(struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   S                 `json:"status"`
	}{metav1.TypeMeta{APIVersion: v1alpha3.GroupVersion.String(), Kind: kind}, object, status})
	if err != nil {
		return nil, err
	}
	return r.do(ctx, r.request(r.client.Patch(types.ApplyPatchType)).Name(object.Name).SubResource("status").
		Param("fieldManager", fieldManager).Param("force", "true").Body(body))
}

// plain drops the request's URL from an error, since it may hold a placeholder and not the real address.
func plain(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
