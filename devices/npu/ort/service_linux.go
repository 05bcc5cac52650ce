package ort

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/archhost/archhost/abi"
	"github.com/archhost/archhost/devices/native"
	"github.com/archhost/archhost/devices/npu/onnx"
	"github.com/archhost/archhost/internal/worker"
)

func init() { worker.Register(serviceName, new(service).serve) }

// service runs in the child process. It keeps what it creates until the process ends.
type service struct {
	*api
	provider            Provider
	env, memory, device handle
	arena               []byte
	sessions            map[string]handle // by Graph.Path; nil until the runtime is open
	graphs              map[int]*binding  // by request.GraphID
}

// binding is a session with its inputs and outputs.
type binding struct {
	session         handle
	inputs, outputs boundPorts
}

type boundPorts struct {
	names  []*byte
	values []handle
}

func (s *service) serve(message []byte) ([]byte, error) {
	var req request
	if err := json.Unmarshal(message, &req); err != nil {
		return nil, err
	}
	if req.Setup == nil {
		return nil, s.runGraph(s.graphs[req.GraphID])
	}
	if s.sessions == nil {
		if err := s.open(req.Setup.Provider); err != nil {
			return nil, err
		}
	}
	if req.Graph != nil {
		return nil, s.load(&req)
	}
	return []byte(s.version), nil
}

func (s *service) open(p Provider) (err error) {
	const logErrors, deviceAllocator, defaultMemory = 3, 0, 0
	s.api, err = openAPI(p.Runtime)
	if err != nil {
		return err
	}
	var threading handle // one pool for all sessions, which sleeps while the host's CPU device works
	err = s.callInOrder(
		func() status { return s.createThreading(&threading) },
		func() status { return s.allowSpinning(threading, 0) },
		func() status { return s.createEnv(logErrors, "archhost", threading, &s.env) },
		func() status { return s.disableTelemetry(s.env) },
		func() status { return s.createMemoryInfo(deviceAllocator, defaultMemory, &s.memory) },
	)
	s.provider = p
	if err == nil && p.Plugin != "" {
		err = s.findDevice()
	}
	if err != nil {
		return err
	}
	options, err := s.newOptions(nil, nil) // fails now if the runtime lacks the provider
	if err != nil {
		return err
	}
	s.releaseOptions(options)
	s.sessions = map[string]handle{}
	s.graphs = map[int]*binding{}
	return nil
}

func (s *service) findDevice() error {
	var list *handle
	var count int
	if err := s.check(s.registerLibrary(s.env, s.provider.Name, s.provider.Plugin)); err != nil {
		return err
	}
	if err := s.check(s.devices(s.env, &list, &count)); err != nil {
		return err
	}
	for _, device := range unsafe.Slice(list, count) {
		if s.deviceProvider(device) == s.provider.Name && s.hardwareType(s.deviceHardware(device)) == s.provider.Hardware {
			s.device = device
			return nil
		}
	}
	return fmt.Errorf("%s finds no device; is the vendor's user-mode driver installed?", s.provider.Name)
}

func (s *service) newOptions(providerOptions, extra map[string]string) (options handle, err error) {
	settings := map[string]string{"session.record_ep_graph_assignment_info": "1"}
	maps.Copy(settings, extra)
	if s.provider.Name != CPUProvider {
		settings["session.disable_cpu_ep_fallback"] = "1"
	}
	if err := s.check(s.createOptions(&options)); err != nil {
		return 0, err
	}
	err = s.check(s.shareThreads(options))
	for key, value := range settings {
		if err == nil {
			err = s.check(s.configure(options, key, value))
		}
	}
	var keys, values []*byte
	for key, value := range providerOptions {
		keys = append(keys, native.CString(key))
		values = append(values, native.CString(value))
	}
	switch {
	case err != nil, s.provider.Name == CPUProvider:
	case s.provider.Plugin != "":
		err = s.check(s.appendPlugin(options, s.env, &s.device, 1, keys, values, len(keys)))
	default:
		err = s.check(s.appendBuiltIn(options, strings.TrimSuffix(s.provider.Name, "ExecutionProvider"), keys, values, len(keys)))
	}
	if err != nil {
		s.releaseOptions(options)
	}
	return options, err
}

func (s *service) load(req *request) (err error) {
	if s.arena == nil {
		s.arena, err = mapShared(req.Setup.Arena)
		if err != nil {
			return err
		}
	}
	g := req.Graph
	b := &binding{session: s.sessions[g.Path]}
	if b.session == 0 {
		b.session, err = s.compile(g)
		if err != nil {
			return err
		}
		s.sessions[g.Path] = b.session
	}
	b.inputs, err = s.bindPorts(g.Inputs)
	if err != nil {
		return err
	}
	b.outputs, err = s.bindPorts(g.Outputs)
	if err == nil {
		s.graphs[req.GraphID] = b
	}
	return err
}

// compile creates a session from the cached compiled form, or else from the graph, and caches that.
func (s *service) compile(g *Graph) (handle, error) {
	if s.provider.Name == CPUProvider {
		return s.newSession(g.Path, g.Options, nil)
	}
	if _, err := os.Stat(g.CompiledPath); err == nil {
		if session, err := s.newSession(g.CompiledPath, g.Options, nil); err == nil { // a new driver may reject it
			return session, nil
		}
	}
	temporary := g.CompiledPath + "." + rand.Text()[:8] + ".onnx"
	session, err := s.newSession(g.Path, g.Options, map[string]string{
		"ep.context_enable": "1", "ep.context_embed_mode": "1", "ep.context_file_path": temporary,
	})
	if err != nil {
		return 0, err
	}
	return session, os.Rename(temporary, g.CompiledPath)
}

func (s *service) newSession(path string, providerOptions, settings map[string]string) (session handle, err error) {
	options, err := s.newOptions(providerOptions, settings)
	if err != nil {
		return 0, err
	}
	defer s.releaseOptions(options)
	if err := s.check(s.createSession(s.env, path, options, &session)); err != nil {
		return 0, err
	}
	err = s.checkAssignment(session)
	if err != nil {
		s.releaseSession(session)
	}
	return session, err
}

// checkAssignment reads back which provider has each part of the graph.
func (s *service) checkAssignment(session handle) error {
	var list *handle
	var count int
	if err := s.check(s.assignments(session, &list, &count)); err != nil {
		return err
	}
	if count == 0 {
		return fmt.Errorf("the runtime does not confirm that %s has the graph", s.provider.Name)
	}
	for _, subgraph := range unsafe.Slice(list, count) {
		var name *byte
		if err := s.check(s.assignedProvider(subgraph, &name)); err != nil {
			return err
		}
		if assigned := unix.BytePtrToString(name); assigned != s.provider.Name {
			return fmt.Errorf("part of the graph went to %s, not to %s", assigned, s.provider.Name)
		}
	}
	return nil
}

func (s *service) bindPorts(list []Port) (boundPorts, error) {
	p := boundPorts{values: make([]handle, len(list))}
	for i, port := range list {
		data := s.arena[port.Offset:][:4*abi.Size(port.Shape)]
		if err := s.check(s.createTensor(s.memory, data, len(data), port.Shape, len(port.Shape), int32(onnx.Float), &p.values[i])); err != nil {
			return p, err
		}
		p.names = append(p.names, native.CString(port.Name))
	}
	return p, nil
}

func (s *service) runGraph(b *binding) error {
	if b == nil {
		return errNotLoaded
	}
	in, out := &b.inputs, &b.outputs
	return s.check(s.run(b.session, 0, in.names, in.values, len(in.values), out.names, len(out.names), out.values))
}
