//! Tests of the real binary, on real kernels. They need root, QEMU, a C compiler and strace.

mod attach;
mod audit;
mod baselines;
mod content;
mod copies;
mod differential;
mod faults;
mod fidelity;
mod fleet;
mod gateway;
mod guest;
mod images;
mod imports;
mod lab;
mod meaning;
mod network;
mod progress;
mod replay;
mod rules;
mod serve;
mod sql;
mod strace;
mod streams;
