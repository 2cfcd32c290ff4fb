//! An operation as the arguments of a C callback: in OpenMP 6.0's form, or as LLVM reports it,
//! which is what today's tools expect.

use super::state::{Options, known_as};
use crate::abi::{self, data_op};
use crate::{DataOp, Op, Place, Subvolume};

/// The type of an operation, and the callback's two pairs of an address and a device.
pub(super) struct Form {
    pub(super) optype: i32,
    pub(super) first: Place,
    pub(super) second: Place,
}

impl Form {
    #[inline]
    pub(super) fn of(op: &DataOp, options: Options) -> Self {
        let from_host = options.is_host(op.source.device);
        let blocking = match op.op {
            Op::Alloc => data_op::ALLOC,
            Op::Delete => data_op::DELETE,
            Op::Associate => data_op::ASSOCIATE,
            Op::Disassociate => data_op::DISASSOCIATE,
            Op::Memset => data_op::MEMSET,
            Op::TransferRect if options.strict && op.subvolumes.is_some() => data_op::TRANSFER_RECT,
            Op::Transfer | Op::TransferRect if options.strict => data_op::TRANSFER,
            Op::Transfer | Op::TransferRect if from_host => data_op::TRANSFER_TO_DEVICE,
            Op::Transfer | Op::TransferRect => data_op::TRANSFER_FROM_DEVICE,
        };
        let asynchronous = op.asynchronous && !matches!(op.op, Op::Associate | Op::Disassociate);
        let (first, second) = match op.op {
            Op::Delete if !options.strict => (op.destination, Place { address: 0, device: -1 }),
            _ => (op.source, op.destination),
        };
        let [first, second] = [first, second].map(|at| Place { device: known_as(at.device, options), ..at });
        Self { optype: if asynchronous { blocking + data_op::ASYNC } else { blocking }, first, second }
    }

    /// Calls `f` with the form. Where 6.0 wants descriptions of the subvolumes in place of the
    /// addresses, they last as long as the call.
    #[inline]
    pub(super) fn with(op: &DataOp, options: Options, f: impl FnOnce(&Self)) {
        let mut form = Self::of(op, options);
        let described;
        if let Some((source, destination)) = &op.subvolumes
            && form.optype & !data_op::ASYNC == data_op::TRANSFER_RECT
        {
            described = [describe(op.source, source), describe(op.destination, destination)];
            form.first.address = (&raw const described[0]).expose_provenance();
            form.second.address = (&raw const described[1]).expose_provenance();
        }
        f(&form);
    }
}

fn describe(array: Place, part: &Subvolume) -> abi::Subvolume {
    abi::Subvolume {
        base: array.address,
        size: part.element_size as u64,
        num_dims: part.volume.len().min(part.offsets.len()).min(part.dimensions.len()) as u64,
        volume: part.volume.as_ptr().cast(),
        offsets: part.offsets.as_ptr().cast(),
        dimensions: part.dimensions.as_ptr().cast(),
    }
}
