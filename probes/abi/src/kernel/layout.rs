//! Where the running kernel keeps the fields that the probes read. No offset is compiled in.

/// How to find one entry of [`Layout`] in the kernel's BTF.
pub struct Wanted {
    /// `struct.member.member`, or an enumerator's name. The first that exists is taken.
    pub names: &'static [&'static str],
    /// An entry that is optional and missing is 0.
    pub optional: bool,
}

macro_rules! layout {
    (
        required { $($required:ident: $($required_name:literal)|+,)* }
        optional { $($optional:ident: $($optional_name:literal)|+,)* }
    ) => {
        plain! {
            pub struct Layout {
                $(pub $required: u32,)*
                $(pub $optional: u32,)*
            }
        }

        impl Layout {
            pub const EMPTY: Self = Self { $($required: 0,)* $($optional: 0,)* };

            /// In the order of the fields.
            pub const WANTED: &[Wanted] = &[
                $(Wanted { names: &[$($required_name),+], optional: false },)*
                $(Wanted { names: &[$($optional_name),+], optional: true },)*
            ];
        }
    };
}

layout! {
    required {
        task_status: "task_struct.thread_info.status",
        task_flags: "task_struct.flags",
        task_pid: "task_struct.pid",
        task_tgid: "task_struct.tgid",
        task_thread_pid: "task_struct.thread_pid",
        task_leader: "task_struct.group_leader",
        task_parent: "task_struct.real_parent",
        task_signal: "task_struct.signal",
        task_mm: "task_struct.mm",
        task_fs: "task_struct.fs",
        task_files: "task_struct.files",
        task_cred: "task_struct.cred",
        pid_level: "pid.level",
        pid_numbers: "pid.numbers",
        // `struct upid` is a number and then this pointer, which gives its size.
        upid_namespace: "upid.ns",
        signal_live: "signal_struct.live",
        signal_exit_code: "signal_struct.group_exit_code",
        mm_arg_start: "mm_struct.arg_start",
        mm_arg_end: "mm_struct.arg_end",
        mm_env_start: "mm_struct.env_start",
        mm_env_end: "mm_struct.env_end",
        mm_program: "mm_struct.exe_file",
        cred_bounds: "cred.cap_bset",
        cred_namespace: "cred.user_ns",
        user_namespace_level: "user_namespace.level",
        cred_uid: "cred.uid",
        cred_euid: "cred.euid",
        cred_gid: "cred.gid",
        cred_egid: "cred.egid",
        binprm_file: "linux_binprm.file",
        binprm_filename: "linux_binprm.filename",
        binprm_interp: "linux_binprm.interp",
        fs_root: "fs_struct.root",
        fs_pwd: "fs_struct.pwd",
        files_count: "files_struct.count",
        files_table: "files_struct.fdt",
        table_size: "fdtable.max_fds",
        table_files: "fdtable.fd",
        file_path: "file.f_path",
        file_inode: "file.f_inode",
        file_mode: "file.f_mode",
        file_private: "file.private_data",
        path_mount: "path.mnt",
        path_dentry: "path.dentry",
        mount_vfsmount: "mount.mnt",
        mount_root: "mount.mnt.mnt_root",
        mount_parent: "mount.mnt_parent",
        mount_point: "mount.mnt_mountpoint",
        dentry_parent: "dentry.d_parent",
        dentry_name: "dentry.d_name.name",
        dentry_inode: "dentry.d_inode",
        inode_mode: "inode.i_mode",
        inode_number: "inode.i_ino",
        inode_links: "inode.i_nlink",
        inode_device: "inode.i_rdev",
        inode_size: "inode.i_size",
        inode_ctime_sec: "inode.i_ctime_sec" | "inode.__i_ctime.tv_sec" | "inode.i_ctime.tv_sec",
        inode_ctime_nsec: "inode.i_ctime_nsec" | "inode.__i_ctime.tv_nsec" | "inode.i_ctime.tv_nsec",
        socket_file: "socket.file",
        socket_sock: "socket.sk",
        sock_socket: "sock.sk_socket",
        sock_family: "sock.__sk_common.skc_family",
        sock_type: "sock.sk_type",
        sock_protocol: "sock.sk_protocol",
        sock_error: "sock.sk_err",
        sock_queued: "sock.sk_wmem_queued",
        tcp_segments_in: "tcp_sock.segs_in",
        tcp_segments_out: "tcp_sock.segs_out",
        sock_local_v4: "sock.__sk_common.skc_rcv_saddr",
        sock_remote_v4: "sock.__sk_common.skc_daddr",
        sock_local_port: "inet_sock.inet_sport",
        sock_remote_port: "sock.__sk_common.skc_dport",
        unix_address: "unix_sock.addr",
        unix_peer: "unix_sock.peer",
        unix_address_length: "unix_address.len",
        unix_address_name: "unix_address.name",
    }
    optional {
        task_seccomp: "task_struct.seccomp.mode",
        sock_local_v6: "sock.__sk_common.skc_v6_rcv_saddr",
        sock_remote_v6: "sock.__sk_common.skc_v6_daddr",
        // A kernel may be built without io_uring. The sensor checks these when it is not.
        task_uring: "task_struct.io_uring",
        request_opcode: "io_kiocb.opcode",
        request_flags: "io_kiocb.flags",
        request_result: "io_kiocb.cqe.res",
        request_fd: "io_kiocb.cqe.fd",
        request_async_data: "io_kiocb.async_data",
        request_multishot_bit: "REQ_F_APOLL_MULTISHOT_BIT",
        filename_name: "filename.name",
        connect_address: "io_connect.addr",
        connect_length: "io_connect.addr_len",
        send_header: "io_sr_msg.umsg",
        // Up to Linux 6.12 a send keeps the caller's address. Later ones copy it to `async_data`.
        send_address: "io_sr_msg.addr",
        send_length: "io_sr_msg.addr_len",
        async_address: "io_async_msghdr.addr",
        async_length: "io_async_msghdr.msg.msg_namelen",
    }
}
