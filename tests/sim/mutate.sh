#!/bin/sh
# Stands in for $CXX, and builds a kernel from which $MUTANT can remove any one wait or barrier: see mutant.hpp.
waits='asc_(sync_(wait|pipe|block_wait)|mem_bar)|tw_(barrier|event_wait|async_fence|wgmma_begin|(async|bulk|wgmma)_await)'
for argument; do
    case $argument in */kernel.cpp)
        sed -i -E -e '1a #include <mutant.hpp>' \
            -e 's/^( +)asc_init\(\);/& forget_counts();/' \
            -e 's/^( +)asc_sync_(notify|wait|block_arrive|block_wait)\((.*)\);/\1if (keeps_\2(__LINE__, \3)) &/;t' \
            -e "s/^( +)($waits)[<(]/\\1if (keeps(__LINE__)) &/" "$argument"
    esac
done
exec ${REAL_CXX:-c++} -I "$(dirname "$0")" "$@"
