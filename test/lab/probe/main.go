// Probe does in a pod what busybox cannot.
//
//	probe pin PATH NUMBER   pins a BPF map that holds the number
//	probe read PATH         prints the number in a pinned map
//	probe offer RESOURCE CDI-DEVICE
//	                        is a device plugin whose one device is the CDI device
//	probe serve             answers on TCP and UDP port 9000
//	probe send IP BYTES     sends to it by both, and prints the source that it saw and the seconds that TCP took
//	probe watch IP          sends it datagrams, and
//	probe ask IP NAME       sends a DNS server queries, until a file /tmp/stop exists; both print how many were lost
//	probe capture LINK TEXT counts, until then, the packets on a link and those that hold a text
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/cilium/ebpf"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

func main() {
	err := errors.New("see the comment at the top of this program's source")
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "pin":
		err = pin(args[1], args[2])
	case len(args) == 2 && args[0] == "read":
		err = read(args[1])
	case len(args) == 3 && args[0] == "offer":
		err = offer(args[1], args[2])
	case len(args) == 1 && args[0] == "serve":
		err = serve()
	case len(args) == 3 && args[0] == "send":
		err = send(args[1], args[2])
	case len(args) == 2 && args[0] == "watch":
		err = steadily(net.JoinHostPort(args[1], port), []byte(marker))
	case len(args) == 3 && args[0] == "ask":
		err = ask(args[1], args[2])
	case len(args) == 3 && args[0] == "capture":
		err = capture(args[1], args[2])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func pin(path, text string) error {
	number, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return err
	}
	m, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	if err != nil {
		return err
	}
	return errors.Join(m.Put(uint32(0), number), m.Pin(path))
}

func read(path string) error {
	m, err := ebpf.LoadPinnedMap(path, nil)
	if err != nil {
		return err
	}
	var number uint64
	err = m.Lookup(uint32(0), &number)
	fmt.Println(number)
	return err
}

type plugin struct {
	api.UnimplementedDevicePluginServer
	device string
}

func (plugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{}, nil
}

func (plugin) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	err := stream.Send(&api.ListAndWatchResponse{Devices: []*api.Device{{ID: "0", Health: api.Healthy}}})
	<-stream.Context().Done()
	return err
}

func (p plugin) Allocate(context.Context, *api.AllocateRequest) (*api.AllocateResponse, error) {
	return &api.AllocateResponse{ContainerResponses: []*api.ContainerAllocateResponse{{CdiDevices: []*api.CDIDevice{{Name: p.device}}}}}, nil
}

func offer(resource, device string) error {
	socket := filepath.Base(resource) + ".sock"
	listener, err := net.Listen("unix", api.DevicePluginPath+socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	api.RegisterDevicePluginServer(server, plugin{device: device})
	ended := make(chan error)
	go func() { ended <- server.Serve(listener) }()

	kubelet, err := grpc.NewClient("unix://"+api.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	request := &api.RegisterRequest{Version: api.Version, Endpoint: socket, ResourceName: resource}
	if _, err := api.NewRegistrationClient(kubelet).Register(context.Background(), request); err != nil {
		return err
	}
	return <-ended
}
