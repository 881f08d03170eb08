"""The tuning constants of the analysis. A cost is a number of interpreter steps."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each limit applies to one file, one entry point or one caller search, never to a project."""

    # Files. A syntax tree takes about 100 times the memory of its source.
    max_source_bytes: int = 4 << 20

    # The passes over one entry point.
    max_passes: int = 6
    max_constructor_cost: int = 2_500  # outside a training loop, inlining stops above this
    max_options_constructor_cost: int = 8_000  # if it has `inplace` in a dict, in a precise pass
    max_entry_call_cost: int = 4_000  # likewise, for the call itself
    max_confirmable_cost: int = 375  # an error found below this cost is confirmed by a full pass
    max_confirmation_cost: int = 3_000
    max_uncalled_functions: int = 8  # nested functions that are analyzed without a call
    max_package_passes: int = 8  # the repetitions that read installed packages
    python_recursion_limit: int = 12_000

    # The inlining of one call.
    max_call_depth: int = 40
    max_recursion_depth: int = 9
    max_recursion_depth_per_receiver: int = 3
    max_utility_call_cost: int = 20
    max_factory_call_cost: int = 300  # a call into another file without tensor arguments
    max_package_call_cost: int = 1_500  # a call from the project into an installed package
    max_call_overrun: int = 500  # to finish a call after inlining has stopped
    max_wrapper_statements: int = 18  # longer decorators parse arguments or write documentation
    max_inplace_argument_depth: int = 8  # of the containers and layers in one argument

    # The caller search of one entry point.
    max_exhaustive_search_cost: int = 2_000  # below this, every caller is analyzed
    max_argument_search_cost: int = 8_000  # for the callers that pass a written tensor
    max_training_search_cost: int = 50_000  # above this, only the callers that decide an error
    max_search_depth: int = 8
    max_caller_files: int = 24  # a name with more is treated as exported
    max_files_by_method_name: int = 12  # with more, a file must also use the class name
    max_precise_passes: int = 8
    max_shared_task_cost: int = 8_000  # a definition above this is analyzed again in its own task
    max_dependency_definitions: int = 200  # searched for the writes of one imported name

    # The caller search that validates one fix.
    max_validation_depth: int = 3
    max_validation_files: int = 8
    max_serial_validation_cost: int = 30_000  # above this, the workers share the entry points

    # The abstract domain.
    max_inlining_cost: int = 24_000  # above this, no call is inlined
    max_steps: int = 40_000
    max_values_per_step: int = 16
    max_membership_items: int = 7  # `in` compares with each item of a sequence up to this length
    max_union_size: int = 10
    max_merge_candidates: int = 8  # how many options with an equal value a new one is compared with
    max_tensor_union_size: int = 48  # higher, because an operation on tensor options does not fork
    max_conditions: int = 30_000
    max_dtype_bounds: int = 8  # the dtypes that one is known to be narrower or wider than
    max_list_depth: int = 4  # a list can contain itself
    max_unpruned_union_size: int = 3  # above this, an imprecise pass drops uncertain tensors

    # Loops, containers and constant folding.
    max_item_candidates: int = 6  # for one lookup with an unknown key
    max_total_iterations: int = 48  # shared by all enclosing loops
    max_nested_iterations: int = 256  # at this `iteration_count`, an inner loop runs once
    max_loop_items: int = 32
    max_loop_weight: int = 4  # the largest factor by which one loop multiplies `iteration_count`
    max_alternative_entries: int = 3  # joined with the entry of an inexact key
    max_star_imports: int = 30  # beyond this, only the modules that resemble the name are searched
    max_folded_number: int = 10**9
    max_folded_exponent: int = 64
    max_folded_string_length: int = 200
    max_sequence_repeats: int = 4
    max_sequence_length: int = 256
    max_possible_saves: int = 8

    # The library models.
    max_unrolled_range: int = 4
    max_apply_calls_per_class: int = 8
    max_recent_writes: int = 16
    max_retained_graph_depth: int = 2  # of attribute accesses from a variable
    max_recent_gradient_events: int = 40
    max_split_outputs: int = 8
    max_recent_events: int = (
        64  # the saves and the earlier writes of one storage that a write examines
    )

    # The checks.
    max_region_depth: int = 6
    max_alias_locations: int = 4
    max_node_visits: int = 3  # in one search, each under a different guard
    max_search_steps: int = 400_000  # for all searches of one pass
    max_loop_passes: int = 16
    max_statement_visits: int = 20_000

    # Findings.
    max_related_locations: int = 8  # merging adds none beyond this


LIMITS = Limits()
