//! The loader: a program small enough for a ConfigMap, which becomes the guest of a pod. It needs nothing from the image.
//!
//! As the pod's first process it waits for one connection. Run again through `exec`, it connects and passes on that
//! stream, which is not logged as the pod's own would be. The first then reads the guest from it: a length in eight
//! bytes, and the program. The guest gets the loader's arguments.

#![no_std]
#![no_main]

use core::arch::{asm, naked_asm};

#[cfg(target_arch = "x86_64")]
mod call {
    pub const READ: usize = 0;
    pub const WRITE: usize = 1;
    pub const CLOSE: usize = 3;
    pub const GETPID: usize = 39;
    pub const SOCKET: usize = 41;
    pub const CONNECT: usize = 42;
    pub const SENDMSG: usize = 46;
    pub const RECVMSG: usize = 47;
    pub const BIND: usize = 49;
    pub const LISTEN: usize = 50;
    pub const SETSOCKOPT: usize = 54;
    pub const NANOSLEEP: usize = 35;
    pub const PRCTL: usize = 157;
    pub const EXIT: usize = 231;
    pub const ACCEPT: usize = 288;
    pub const DUP3: usize = 292;
    pub const MEMFD: usize = 319;
    pub const EXECVEAT: usize = 322;
}

#[cfg(target_arch = "aarch64")]
mod call {
    pub const READ: usize = 63;
    pub const WRITE: usize = 64;
    pub const CLOSE: usize = 57;
    pub const GETPID: usize = 172;
    pub const SOCKET: usize = 198;
    pub const CONNECT: usize = 203;
    pub const SENDMSG: usize = 211;
    pub const RECVMSG: usize = 212;
    pub const BIND: usize = 200;
    pub const LISTEN: usize = 201;
    pub const SETSOCKOPT: usize = 208;
    pub const NANOSLEEP: usize = 101;
    pub const PRCTL: usize = 167;
    pub const EXIT: usize = 94;
    pub const ACCEPT: usize = 242;
    pub const DUP3: usize = 24;
    pub const MEMFD: usize = 279;
    pub const EXECVEAT: usize = 281;
}

/// `AF_UNIX`, and an abstract name.
static ADDRESS: [u8; 12] = *b"\x01\0\0cofferdam";
/// How long to wait for a client, in seconds and their fraction. One that has not come by then has been killed.
static TIMEOUT: [usize; 2] = [60, 0];
static PAUSE: [usize; 2] = [0, 10_000_000];
static mut BUFFER: [u8; 1 << 16] = [0; 1 << 16];
/// A control message with three descriptors.
static mut RIGHTS: [u32; 8] = [28, 0, 1, 1, 0, 1, 2, 0];

const CLOSE_ON_EXEC: usize = 0o2000000;
const STREAM: usize = 1 | CLOSE_ON_EXEC;

fn syscall(number: usize, [a, b, c, d, e]: [usize; 5]) -> isize {
    let result;
    // SAFETY: every caller passes addresses of memory that outlives the call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, lateout("rcx") _, lateout("r11") _);
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e);
    }
    result
}

fn exit(status: usize) -> ! {
    loop {
        syscall(call::EXIT, [status, 0, 0, 0, 0]);
    }
}

fn fail(message: &str) -> ! {
    syscall(call::WRITE, [2, message.as_ptr() as usize, message.len(), 0, 0]);
    exit(1)
}

fn syscall_or_fail(number: usize, arguments: [usize; 5], message: &str) -> usize {
    match syscall(number, arguments) {
        result @ 0.. => result as usize,
        _ => fail(message),
    }
}

/// Sends or receives the three standard streams.
fn carry_streams(number: usize, socket: usize) {
    let byte = [&raw mut BUFFER as usize, 1];
    let mut message = [0, 0, &raw const byte as usize, 1, &raw mut RIGHTS as usize, 32, 0];
    if syscall_or_fail(number, [socket, &raw mut message as usize, 0, 0, 0], "the loader cannot pass its streams\n")
        == 0
    {
        exit(1);
    }
}

/// Reads at most `most` bytes into the buffer at `offset`.
fn read(offset: usize, most: usize) -> usize {
    match syscall(call::READ, [0, &raw mut BUFFER as usize + offset, most, 0, 0]) {
        length @ 1.. => length as usize,
        _ => fail("the loader did not get the guest\n"),
    }
}

/// Passes the standard streams to the pod's first process, and stays alive to keep them open.
fn hand_over_streams(socket: usize) -> ! {
    // Commands will share our user, and must not reach the stream through /proc.
    syscall_or_fail(call::PRCTL, [4, 0, 0, 0, 0], "the loader cannot hide\n");
    let mut attempts = 500;
    while syscall(call::CONNECT, [socket, ADDRESS.as_ptr() as usize, ADDRESS.len(), 0, 0]) < 0 {
        attempts -= 1;
        if attempts == 0 {
            fail("the pod's first process is not the loader\n");
        }
        syscall(call::NANOSLEEP, [PAUSE.as_ptr() as usize, 0, 0, 0, 0]);
    }
    carry_streams(call::SENDMSG, socket);
    syscall(call::CLOSE, [0, 0, 0, 0, 0]);
    // The stream lasts as long as we do, and we end with the pod.
    loop {
        syscall(call::NANOSLEEP, [TIMEOUT.as_ptr() as usize, 0, 0, 0, 0]);
    }
}

/// Takes a client's streams, reads the guest from them and runs it.
fn load(listener: usize, arguments: usize, variables: usize) -> ! {
    const CANNOT_LISTEN: &str = "the loader cannot listen\n";
    syscall_or_fail(call::BIND, [listener, ADDRESS.as_ptr() as usize, ADDRESS.len(), 0, 0], CANNOT_LISTEN);
    syscall_or_fail(call::LISTEN, [listener, 1, 0, 0, 0], CANNOT_LISTEN);
    syscall_or_fail(call::SETSOCKOPT, [listener, 1, 20, TIMEOUT.as_ptr() as usize, 16], CANNOT_LISTEN);
    let client = syscall_or_fail(call::ACCEPT, [listener, 0, 0, CLOSE_ON_EXEC, 0], "no client came\n");
    carry_streams(call::RECVMSG, client);
    for stream in 0..3 {
        // SAFETY: there is one thread, and the place is within the array.
        let passed = unsafe { (&raw const RIGHTS).cast::<u32>().add(4 + stream).read_volatile() } as usize;
        syscall_or_fail(call::DUP3, [passed, stream, 0, 0, 0], "the loader cannot take its streams\n");
        syscall(call::CLOSE, [passed, 0, 0, 0, 0]);
    }
    let mut received = 0;
    while received < 8 {
        received += read(received, 8 - received);
    }
    // SAFETY: there is one thread, and the buffer has eight bytes.
    let mut left = usize::from_le(unsafe { (&raw const BUFFER).cast::<usize>().read_unaligned() });
    let guest = syscall_or_fail(
        call::MEMFD,
        [c"guest".as_ptr() as usize, 1, 0, 0, 0],
        "the loader has no room for the guest\n",
    );
    while left > 0 {
        let length = read(0, left.min(1 << 16));
        if syscall(call::WRITE, [guest, &raw mut BUFFER as usize, length, 0, 0]) != length as isize {
            fail("the loader has no room for the guest\n");
        }
        left -= length;
    }
    syscall(call::EXECVEAT, [guest, c"".as_ptr() as usize, arguments, variables, 0x1000]);
    fail("the node does not let the loader run the guest from memory\n")
}

extern "C" fn main(stack: *const usize) -> ! {
    let socket = syscall_or_fail(call::SOCKET, [1, STREAM, 0, 0, 0], "the loader cannot make a socket\n");
    if syscall(call::GETPID, [0, 0, 0, 0, 0]) != 1 {
        hand_over_streams(socket);
    }
    // SAFETY: the kernel has put the count of the arguments there, then the arguments, a zero, and the variables.
    let count = unsafe { stack.read() };
    load(socket, stack as usize + 8, stack as usize + 8 * (count + 2))
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("mov rdi, rsp", "call {}", sym main);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, sp", "bl {}", sym main);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    exit(1)
}
