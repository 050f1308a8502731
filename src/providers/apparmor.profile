# Written by `cofferdam setup`, and removed by `cofferdam setup --remove`.
abi <abi/4.0>,

# The launcher makes a sandbox's namespaces. Only root can write its folder.
profile cofferdam /usr/local/libexec/cofferdam/guest-* flags=(attach_disconnected,mediate_deleted) {
  userns,
  capability,
  mount,
  umount,
  pivot_root,
  network,
  unix,
  mqueue,
  io_uring,
  dbus,
  signal,
  ptrace,
  /{,**} rwlkm,
  /** px -> cofferdam//&cofferdam-command,
}

# Whatever it runs gets no capability, and so no use of a namespace.
profile cofferdam-command flags=(attach_disconnected,mediate_deleted) {
  deny capability,
  network,
  unix,
  mqueue,
  io_uring,
  dbus,
  signal,
  ptrace,
  /{,**} rwlkm,
  /** pix -> &cofferdam-command,
}
