//! What plans look like, and what their kernels compute. Operators are held to PyTorch's by the Python tests.

mod harness;

use harness::*;
use rutile_graph::Argument::{Bool, Float, List, None as Nothing};
use rutile_graph::*;
use rutile_ir::{DType, Op, RunError};

fn wave(count: i64, step: i64) -> Vec<f32> {
    (0..count).map(|index| (index * step % 17 - 8) as f32).collect()
}

fn layer_norm(graph: &mut Graph, x: &Argument, [rows, width]: &[Size; 2]) -> Argument {
    let statistic = floats(&[rows.clone(), Size::ONE]);
    let results = [floats(&[rows.clone(), width.clone()]), statistic.clone(), statistic];
    apply(graph, "native_layer_norm.default", &[x, &List(vec![int(width)]), &Nothing, &Nothing, &Float(1e-5)], results)
}

/// Gives `x + y` and its layer norm.
fn residual_norm(graph: &mut Graph, shape: &[Size; 2]) {
    let (x, y) = (input(graph, floats(shape)), input(graph, floats(shape)));
    let sum = add(graph, &x, &y, shape);
    let normal = layer_norm(graph, &sum, shape);
    [sum, normal].into_iter().for_each(|output| graph.output(output));
}

fn assert_residual_norm(plan: &Plan, [rows, width]: [i64; 2]) {
    let (x, y) = (wave(rows * width, 3), wave(rows * width, 5));
    let outputs = run(plan, &[rows, width], &[bytes(&x), bytes(&y)]).unwrap();
    let sum: Vec<f32> = x.iter().zip(&y).map(|(x, y)| x + y).collect();
    assert_eq!(outputs[0], sum);
    for (row, got) in sum.chunks(width as usize).zip(outputs[1].chunks(width as usize)) {
        let mean = row.iter().map(|&it| f64::from(it)).sum::<f64>() / width as f64;
        let variance = row.iter().map(|&it| (f64::from(it) - mean).powi(2)).sum::<f64>() / width as f64;
        for (&x, &got) in row.iter().zip(got) {
            assert!((f64::from(got) - (f64::from(x) - mean) / (variance + 1e-5).sqrt()).abs() < 1e-4);
        }
    }
}

#[test]
fn a_residual_and_its_norm_read_each_input_once() {
    let mut graph = Graph::default();
    residual_norm(&mut graph, &sizes([5, 768]));
    for plan in plans(&graph) {
        assert_eq!(launches(&plan.steps), 1);
        assert_eq!(count(&plan.kernels[0].function, |op| matches!(op, Op::Load { .. })), 2);
        assert_eq!(count(&plan.kernels[0].function, |op| matches!(op, Op::Store { .. })), 2);
        assert_residual_norm(&plan, [5, 768]);
    }
}

#[test]
fn one_plan_serves_every_size() {
    let mut graph = Graph::default();
    let shape = [graph.symbol(0..=i64::MAX, 4), graph.symbol(1..=i64::MAX, 100)];
    residual_norm(&mut graph, &shape);
    for plan in plans(&graph) {
        assert_eq!(launches(&plan.steps), 1);
        [[4, 100], [0, 3], [1, 1], [37, 5], [2, 1001]].into_iter().for_each(|shape| assert_residual_norm(&plan, shape));
    }
}

#[test]
fn a_size_need_not_be_proved_positive() {
    let mut graph = Graph::default();
    let (whole, cut) = (graph.symbol(2..=i64::MAX, 9), graph.symbol(i64::MIN..=-1, -3));
    [&whole, &cut].into_iter().for_each(|size| _ = graph.input(ValueType::Int(size.clone())));
    residual_norm(&mut graph, &[4.into(), whole + cut]);
    for plan in plans(&graph) {
        assert_eq!(launches(&plan.steps), 1);
        let (x, y) = (wave(24, 3), wave(24, 5));
        let outputs = run(&plan, &[9, -3], &[Vec::new(), Vec::new(), bytes(&x), bytes(&y)]).unwrap();
        assert_eq!(outputs[0], x.iter().zip(&y).map(|(x, y)| x + y).collect::<Vec<_>>());
        assert!(outputs[1].chunks(6).all(|row| (row.iter().map(|it| it * it).sum::<f32>() - 6.0).abs() < 1e-3));
    }
}

#[test]
fn an_integer_is_compared_with_a_float_only_where_the_default_dtype_cannot_matter() {
    for (number, lowered) in [(0.5, true), (-3.0, true), (16777216.5, false), (1.00000001, false), (300.0, false)] {
        let (mut graph, shape) = (Graph::default(), sizes([3]));
        let x = input(&mut graph, tensor(DType::I64, &shape));
        let above = apply(&mut graph, "gt.Scalar", &[&x, &Float(number)], [tensor(DType::Bool, &shape)]);
        graph.output(above);
        plans(&graph).iter().for_each(|plan| assert_eq!(calls(plan).is_empty(), lowered, "{number}"));
    }
}

#[test]
fn a_long_sum_is_shared_among_programs() {
    let (mut graph, length) = (Graph::default(), 300_001);
    let x = input(&mut graph, floats(&sizes([length])));
    let total = apply(&mut graph, "sum.default", &[&x, &Nothing], [floats(&[])]);
    graph.output(total);
    for plan in plans(&graph) {
        assert_eq!(launches(&plan.steps), 2);
        let values: Vec<f32> = wave(length, 3).iter().map(|value| value + 9.0).collect();
        assert_eq!(run(&plan, &[], &[bytes(&values)]).unwrap(), [[values.iter().sum::<f32>()]]);
    }
}

#[test]
fn equal_layers_share_kernels_and_memory() {
    let (mut graph, shape) = (Graph::default(), sizes([64, 64]));
    let mut x = input(&mut graph, floats(&shape));
    for _ in 0..120 {
        let weight = input(&mut graph, floats(&shape));
        let normal = layer_norm(&mut graph, &x, &shape);
        let product = apply(&mut graph, "mm.default", &[&normal, &weight], [floats(&shape)]);
        let active = apply(&mut graph, "relu.default", &[&product], [floats(&shape)]);
        let product = apply(&mut graph, "mm.default", &[&active, &weight], [floats(&shape)]);
        x = add(&mut graph, &x, &product, &shape);
    }
    graph.output(x);
    for plan in plans(&graph) {
        assert!(plan.kernels.len() <= 5, "{} kernels", plan.kernels.len());
        assert_eq!((launches(&plan.steps), most_alive(&plan)), (241, 3));
    }
}

#[test]
fn a_running_total_does_not_keep_its_terms() {
    let (mut graph, shape) = (Graph::default(), sizes([64, 64]));
    let x = input(&mut graph, floats(&shape));
    let total = (0..50).fold(x.clone(), |total, _| {
        let term = apply(&mut graph, "mm.default", &[&x, &x], [floats(&shape)]);
        add(&mut graph, &total, &term, &shape)
    });
    graph.output(total);
    plans(&graph).iter().for_each(|plan| assert_eq!(most_alive(plan), 3));
}

#[test]
fn a_buffer_that_is_read_elsewhere_is_not_overwritten() {
    let (mut graph, shape) = (Graph::default(), sizes([8, 8]));
    let x = input(&mut graph, floats(&shape));
    let product = apply(&mut graph, "mm.default", &[&x, &x], [floats(&shape)]);
    let turned = apply(&mut graph, "t.default", &[&product], [strided(DType::F32, &shape, &sizes([1, 8]))]);
    let sum = add(&mut graph, &product, &turned, &shape);
    graph.output(sum);
    plans(&graph).iter().for_each(|plan| assert_eq!(most_alive(plan), 2));
}

#[test]
fn very_long_chains_compile() {
    let (mut graph, shape) = (Graph::default(), sizes([6]));
    let x = input(&mut graph, floats(&shape));
    let counted = (0..3000).fold(x.clone(), |x, _| add(&mut graph, &x, &int(1), &shape));
    let flip =
        |graph: &mut Graph, x: &Argument| apply(graph, "flip.default", &[x, &List(vec![int(0)])], [floats(&shape)]);
    let flipped = (0..3001).fold(x.clone(), |x, _| flip(&mut graph, &x));
    // Recomputing each step for both of its readers would take 2^40 operations.
    let doubled = (0..40).fold(x, |x, _| {
        let mirrored = flip(&mut graph, &x);
        add(&mut graph, &x, &mirrored, &shape)
    });
    [counted, flipped, doubled].into_iter().for_each(|output| graph.output(output));
    for plan in plans(&graph) {
        let outputs = run(&plan, &[], &[bytes(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0])]).unwrap();
        assert_eq!(outputs[0], [3000.0, 3001.0, 3002.0, 3003.0, 3004.0, 3005.0]);
        assert_eq!(outputs[1], [5.0, 4.0, 3.0, 2.0, 1.0, 0.0]);
        assert_eq!(outputs[2], [5.0 * 2f32.powi(39); 6]);
    }
}

#[test]
fn an_index_out_of_bounds_is_a_fault_and_no_access() {
    let mut graph = Graph::default();
    let table = input(&mut graph, floats(&sizes([3, 2])));
    let picks = List(vec![input(&mut graph, tensor(DType::I64, &sizes([3])))]);
    let rows = apply(&mut graph, "index.Tensor", &[&table, &picks], [floats(&sizes([3, 2]))]);
    graph.output(rows);
    for plan in plans(&graph) {
        let pick = |picks: [i64; 3]| {
            run(&plan, &[], &[bytes(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]), picks.map(i64::to_le_bytes).concat()])
        };
        assert_eq!(pick([2, -3, -2]).unwrap(), [[4.0, 5.0, 0.0, 1.0, 2.0, 3.0]]);
        for wrong in [3, -4, 1 << 32, i64::MIN] {
            assert!(matches!(pick([0, wrong, 1]), Err(RunError::Fault(_))), "{wrong}");
        }
    }
}

#[test]
fn offsets_have_64_bits_only_where_they_need_them() {
    for (length, wide) in [(1 << 31, 0), (1 << 32, 2)] {
        let (mut graph, shape) = (Graph::default(), sizes([length]));
        let x = input(&mut graph, floats(&shape));
        let sum = add(&mut graph, &x, &x, &shape);
        graph.output(sum);
        for Plan { kernels, .. } in plans(&graph) {
            let function = &kernels[0].function;
            let is_wide = |op: &Op| matches!(*op, Op::Offset(_, by) if function.ty(by).dtype() == DType::I64);
            assert_eq!(count(function, is_wide), wide);
        }
    }
}

/// Attention under the mask `column <= row + slack`, in a plan for each target.
fn masked_attention(symbolic: bool, slack: impl Fn(&Size) -> Size) -> [Plan; 2] {
    let mut graph = Graph::default();
    let length = if symbolic { graph.symbol(2..=i64::MAX, 16) } else { 16.into() };
    let (heads, line) = (floats(&[2.into(), length.clone(), 8.into()]), [length.clone()]);
    let x = input(&mut graph, heads.clone());
    let columns = apply(&mut graph, "arange.default", &[&int(&length)], [tensor(DType::I64, &line)]);
    let limits =
        apply(&mut graph, "add.Tensor", &[&columns, &int(slack(&length)), &int(1)], [tensor(DType::I64, &line)]);
    let rows =
        apply(&mut graph, "unsqueeze.default", &[&limits, &int(1)], [tensor(DType::I64, &[length.clone(), Size::ONE])]);
    let mask = apply(&mut graph, "le.Tensor", &[&columns, &rows], [tensor(DType::Bool, &[length.clone(), length])]);
    let arguments = [&x, &x, &x, &mask, &Float(0.0), &Bool(false), &Nothing, &Bool(false)];
    let result = apply(&mut graph, "scaled_dot_product_attention.default", &arguments, [heads]);
    graph.output(result);
    plans(&graph)
}

#[test]
fn causal_and_open_masks_are_dropped() {
    for symbolic in [false, true] {
        let causal = masked_attention(symbolic, |_| Size::ZERO).map(|plan| (plan, true));
        let open = masked_attention(symbolic, |length| length - 1).map(|plan| (plan, false));
        for (plan, is_causal) in causal.into_iter().chain(open) {
            assert!(plan.kernels.is_empty());
            assert_eq!(calls(&plan)[0].arguments[3..6], [Nothing, Float(0.0), Bool(is_causal)]);
        }
    }
}

#[test]
fn any_other_mask_is_kept_and_folded_if_its_size_is_known() {
    for symbolic in [false, true] {
        for plan in
            [masked_attention(symbolic, |_| Size::ONE), masked_attention(symbolic, |length| length - 2)].concat()
        {
            assert!(matches!(calls(&plan)[0].arguments[3..6], [Argument::Value(_), _, Bool(false)]));
            assert_eq!([launches(&plan.setup), launches(&plan.steps)], if symbolic { [0, 1] } else { [1, 0] });
        }
    }
}

#[test]
fn what_is_returned_is_not_folded() {
    let mut graph = Graph::default();
    let ones = apply(&mut graph, "ones.default", &[&List(vec![int(3)])], [floats(&sizes([3]))]);
    graph.output(ones);
    for plan in plans(&graph) {
        assert!(plan.setup.is_empty());
        assert_eq!(run(&plan, &[], &[]).unwrap(), [[1.0; 3]]);
    }
}

#[test]
fn a_device_without_a_target_only_gets_calls() {
    let (mut graph, shape) = (Graph::default(), sizes([3]));
    let x = input(&mut graph, floats(&shape));
    let sum = add(&mut graph, &x, &x, &shape);
    graph.output(sum);
    let plan = compile(&graph, &[None]).unwrap();
    assert!(plan.kernels.is_empty());
    assert!(matches!(calls(&plan)[..], [Call { kind: CallKind::Fallback { .. }, .. }]));
}
