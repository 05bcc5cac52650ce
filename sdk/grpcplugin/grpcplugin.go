// Package grpcplugin serves architectures from an executable, over hashicorp/go-plugin's gRPC
// transport. `host plugin build --process` adds the call to Serve, so one source gives both kinds
// of plugin. It is a separate package because the rest of the SDK needs only the standard library.
package grpcplugin

import (
	"context"
	"log"
	"math"
	"net"
	"os"
	"os/signal"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/sdk"
)

// Serve serves the registered architectures to the host, then exits the process.
//
// Started manually as `PLUGIN listen SOCKET`, such as under a debugger, it serves on that Unix socket until
// interrupted. The `host plugin` commands accept the socket's path instead of a file.
func Serve() {
	if len(os.Args) == 3 && os.Args[1] == "listen" {
		if err := listen(os.Args[2]); err != nil {
			log.Fatal(err)
		}
		os.Exit(0)
	}
	goplugin.Serve(&goplugin.ServeConfig{
		HandshakeConfig: goplugin.HandshakeConfig{
			ProtocolVersion: abi.HandshakeVersion, MagicCookieKey: abi.HandshakeKey, MagicCookieValue: abi.HandshakeValue,
		},
		Plugins:    goplugin.PluginSet{abi.GRPCService: service{}},
		GRPCServer: newServer,
		Logger:     hclog.NewNullLogger(),
	})
	os.Exit(0)
}

// service makes go-plugin use gRPC. newServer registers the handler, since listen needs it too.
type service struct {
	goplugin.NetRPCUnsupportedPlugin
}

func (service) GRPCServer(*goplugin.GRPCBroker, *grpc.Server) error { return nil }

func (service) GRPCClient(_ context.Context, _ *goplugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

func listen(socket string) error {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := newServer(nil)
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	context.AfterFunc(interrupted, server.Stop) // which removes the socket
	return server.Serve(listener)
}

func newServer(options []grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append(options, grpc.MaxRecvMsgSize(math.MaxInt32))...)
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: abi.GRPCService,
		Methods:     []grpc.MethodDesc{{MethodName: abi.GRPCMethod, Handler: handleCall}},
	}, nil)
	return server
}

func handleCall(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
	var request wrapperspb.BytesValue
	if err := decode(&request); err != nil {
		return nil, err
	}
	return wrapperspb.Bytes(sdk.Handle(sdk.Registered(), request.Value)), nil
}
