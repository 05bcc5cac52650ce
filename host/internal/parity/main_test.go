package parity

import (
	"cmp"
	"flag"
	"os"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/archhost/archhost/devices"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/internal/worker"
)

var update = flag.Bool("update", false, "regenerate the golden files that come from llama.cpp, and compare every logit")

func TestMain(m *testing.M) {
	worker.Main()
	m.Run()
}

// testDevice is the device that is compared with reference.
var testDevice = cmp.Or(os.Getenv("ARCHHOST_TEST_DEVICE"), "cpu")

// accelerator is the device under test when that is not the CPU. All tests share it.
var accelerator = sync.OnceValues(func() (devices.Device, error) {
	return load.OpenDevice(load.DeviceOptions{Device: testDevice}, zerolog.Nop())
})

func openDevice(t *testing.T, name string, threads int) devices.Device {
	t.Helper()
	if name != "cpu" && name != "reference" {
		return must(accelerator())(t)
	}
	device := must(load.OpenDevice(load.DeviceOptions{Device: name, Threads: threads}, zerolog.Nop()))(t)
	t.Cleanup(func() { check(t, device.Close()) })
	return device
}

func TestRequestedDeviceIsOpened(t *testing.T) {
	info := openDevice(t, testDevice, 1).Info()
	t.Log(info.Description)
	if info.Name != testDevice {
		t.Errorf("the device is %s, expected %s", info.Name, testDevice)
	}
}

// skipUnlessLong skips a test that takes minutes on two cores, unless ARCHHOST_TEST_LONG is set.
func skipUnlessLong(t *testing.T) {
	t.Helper()
	if os.Getenv("ARCHHOST_TEST_LONG") == "" {
		t.Skip("takes minutes; set ARCHHOST_TEST_LONG=1")
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runParallel runs the cases as parallel subtests.
func runParallel[T any](t *testing.T, cases map[string]T, run func(t *testing.T, name string, c T)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, name, c)
		})
	}
}
