package plugin

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/sys/unix"

	"github.com/archhost/archhost/internal/worker"
)

func init() { worker.BeforeExec(confineProgram) }

// computeSyscalls are what a language runtime needs to compute and to use its open file descriptors.
const computeSyscalls = `
	read readv pread64 write writev close fcntl fstat lseek dup dup2 dup3 pipe2 eventfd2
	poll ppoll epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
	brk mmap munmap mremap mprotect madvise mincore membarrier
	clone futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity exit exit_group
	rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack tgkill restart_syscall
	nanosleep clock_nanosleep clock_gettime gettimeofday getrandom uname getrlimit
	getpid getppid gettid getuid geteuid getgid getegid`

// serverSyscalls are what an executable also needs, to be loaded and to listen on a socket. Landlock restricts their
// paths.
const serverSyscalls = `
	execve open openat newfstatat statx access faccessat unlinkat
	socket bind listen accept accept4 getsockname getpeername getsockopt setsockopt
	recvfrom recvmsg sendto sendmsg shutdown`

// confineSandbox denies file, network and process creation syscalls to the worker that runs wazero, as defense in
// depth. Without seccomp, only wazero's isolation applies.
func confineSandbox() error {
	if !seccomp.Supported() {
		return nil
	}
	return allowSyscalls(seccomp.FilterFlagTSync, computeSyscalls)
}

// confineProgram restricts the thread that is about to exec an executable plugin.
func confineProgram(program string) error {
	if err := errors.Join(
		unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{}),
		unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}),
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: 64}),
		seccomp.SetNoNewPrivs(),
	); err != nil {
		return err
	}
	if err := restrictFiles(program); err != nil {
		return fmt.Errorf("executable plugins need Landlock, in Linux 5.13 or later: %w", err)
	}
	return allowSyscalls(0, computeSyscalls+serverSyscalls)
}

// restrictFiles allows access only to the program, the system libraries and a socket in the program's directory. It
// calls x/sys directly because go-landlock links a C library, to restrict threads that exec discards anyway.
func restrictFiles(program string) error {
	const (
		firstVersion = unix.LANDLOCK_ACCESS_FS_MAKE_SYM<<1 - 1 // seccomp covers the rights added since
		load         = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_EXECUTE
	)
	handled := unix.LandlockRulesetAttr{Handled_access_fs: firstVersion}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&handled)), unsafe.Sizeof(handled), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(ruleset))
	for path, access := range map[string]uint64{
		program: load, "/lib": load, "/lib64": load, "/usr/lib": load, "/usr/lib64": load, "/etc/ld.so.cache": load,
		filepath.Dir(program): unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE |
			// go-plugin names its socket by making a file and removing it. RLIMIT_FSIZE keeps files empty.
			unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE,
	} {
		fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			continue // not on this system
		}
		rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(fd)}
		if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH,
			uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
			return errno
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// allowSyscalls installs a seccomp allowlist of the named syscalls, and denies the arguments with which they affect
// other processes.
func allowSyscalls(flag seccomp.FilterFlag, names string) error {
	machine, err := arch.GetInfo("")
	if err != nil {
		return err
	}
	isUnknown := func(name string) bool { _, ok := machine.SyscallNames[name]; return !ok }
	matchArgument := func(argument uint32, operation seccomp.Operation, value int) seccomp.ArgumentConditions {
		return seccomp.ArgumentConditions{{Argument: argument, Operation: operation, Value: uint64(value)}}
	}
	// Each exception is a separate filter, since the BPF assembler overwrites the syscall number once it has loaded
	// an argument.
	var policies []seccomp.Policy
	for _, denied := range []seccomp.NameWithConditions{
		{Name: "clone", Conditions: matchArgument(0, seccomp.BitsNotSet, unix.CLONE_THREAD)},
		{Name: "mmap", Conditions: matchArgument(3, seccomp.BitsSet, unix.MAP_SHARED)}, // shared mappings bypass RLIMIT_DATA
		{Name: "tgkill", Conditions: matchArgument(0, seccomp.NotEqual, os.Getpid())},
		{Name: "fcntl", Conditions: matchArgument(1, seccomp.BitsSet, unix.F_SETOWN)}, // the commands that set a signal's target
		{Name: "socket", Conditions: matchArgument(0, seccomp.NotEqual, unix.AF_UNIX)},
		{Name: "socket", Conditions: matchArgument(1, seccomp.BitsSet, unix.SOCK_DGRAM)}, // sends without connecting
		{Name: "open", Conditions: matchArgument(1, seccomp.BitsSet, unix.O_TRUNC)},      // Landlock's first version ignores it
		{Name: "openat", Conditions: matchArgument(2, seccomp.BitsSet, unix.O_TRUNC)},
	} {
		if !isUnknown(denied.Name) {
			policies = append(policies, seccomp.Policy{DefaultAction: seccomp.ActionAllow, Syscalls: []seccomp.SyscallGroup{
				{Action: seccomp.ActionErrno, NamesWithCondtions: []seccomp.NameWithConditions{denied}},
			}})
		}
	}
	policies = append(policies, seccomp.Policy{DefaultAction: seccomp.ActionErrno, Syscalls: []seccomp.SyscallGroup{
		{Action: seccomp.ActionAllow, Names: slices.DeleteFunc(strings.Fields(names), isUnknown)},
		// A filter cannot read clone3's flags. ENOSYS makes libc fall back to clone.
		{Action: seccomp.ActionErrno | seccomp.Action(unix.ENOSYS), Names: []string{"clone3"}},
	}})
	for _, policy := range policies {
		if err := seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: true, Flag: flag, Policy: policy}); err != nil {
			return err
		}
	}
	return nil
}
