package plugin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/internal/worker"
)

func (m *Module) callProcess(ctx context.Context, request []byte) (callResult, error) {
	// Execute a private copy of the bytes whose checksum is trusted. The plugin creates its socket in the same
	// directory.
	dir, err := os.MkdirTemp("", "archhost")
	if err != nil {
		return callResult{}, err
	}
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "plugin.exe")
	if err := os.WriteFile(program, m.code, 0o700); err != nil {
		return callResult{}, err
	}
	cmd, err := worker.Command(program, worker.Limits{Memory: guestMemoryBytes})
	if err != nil {
		return callResult{}, err
	}
	cmd.Dir = dir
	cmd.Env = append(cmd.Env, goplugin.EnvUnixSocketDir+"="+dir)

	var output outputCapture
	client := goplugin.NewClient(&goplugin.ClientConfig{
		HandshakeConfig: goplugin.HandshakeConfig{
			ProtocolVersion: abi.HandshakeVersion, MagicCookieKey: abi.HandshakeKey, MagicCookieValue: abi.HandshakeValue,
		},
		Plugins: goplugin.PluginSet{}, AllowedProtocols: []goplugin.Protocol{goplugin.ProtocolGRPC},
		Cmd: cmd, SkipHostEnv: true, StartTimeout: wallTimeFactor * callTimeout,
		Logger: hclog.NewNullLogger(), Stderr: &output, SyncStdout: &output, SyncStderr: &output,
	})
	response, err := m.connectAndInvoke(ctx, client, cmd, request)
	if cmd.Process != nil {
		_ = cmd.Process.Kill() // client.Kill alone would wait for a plugin that hangs
	}
	client.Kill()
	if status.Code(err) == codes.Unavailable || errors.Is(err, errHandshake) {
		err = output.describeCrash(err)
	}
	return callResult{response, output.String()}, err
}

var errHandshake = errors.New("no go-plugin handshake")

func (m *Module) connectAndInvoke(ctx context.Context, client *goplugin.Client, cmd *exec.Cmd, request []byte) ([]byte, error) {
	var address net.Addr
	var err error
	worker.RunOnPersistentThread(func() { address, err = client.Start() })
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errHandshake, err)
	}
	if !isOwnAddress(address, cmd.Dir) {
		return nil, fmt.Errorf("its handshake has the address %s, expected a socket in its own directory", address)
	}
	protocol, err := client.Client()
	if err != nil {
		return nil, err
	}
	ctx, cancel := m.withCallTimeout(ctx, cmd.Process.Pid, request)
	defer cancel()
	return invoke(ctx, protocol.(*goplugin.GRPCClient).Conn, request)
}

// isOwnAddress prevents a plugin from making the host connect to another socket.
func isOwnAddress(address net.Addr, dir string) bool {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return runtime.GOOS == "windows" && tcp.IP.IsLoopback() // go-plugin has only TCP there
	}
	return filepath.Dir(address.String()) == dir
}

// callSocket has no timeout, since the plugin may be stopped at a breakpoint.
func (m *Module) callSocket(ctx context.Context, request []byte) (callResult, error) {
	conn, err := grpc.NewClient("unix:"+m.Path, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return callResult{}, err
	}
	defer conn.Close()
	response, err := invoke(ctx, conn, request)
	return callResult{Response: response}, err
}

func invoke(ctx context.Context, conn *grpc.ClientConn, request []byte) ([]byte, error) {
	// gRPC would propagate a deadline, and the plugin could then report it first, with its own message.
	call, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	var response wrapperspb.BytesValue
	err := conn.Invoke(call, "/"+abi.GRPCService+"/"+abi.GRPCMethod, wrapperspb.Bytes(request), &response,
		grpc.MaxCallRecvMsgSize(abi.MaxResponseBytes))
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	return response.Value, nil
}
